{{- /* For people who may pin the whole cluster. It is bound to nobody. */ -}}
{{- if and .Values.rbac.create .Values.secretSync }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "kvtls.fullname" . }}-pin
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kvtls.labels" . | nindent 4 }}
rules:
  {{- include "kvtls.rolloutRules" (dict "root" . "verbs" "get, create, patch") | trim | nindent 2 }}
  {{- /* The commands find the record by the Deployment. */}}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
{{- end }}
