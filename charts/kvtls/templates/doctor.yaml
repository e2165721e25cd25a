{{- /* `helm test`. Its pod has the operator's identity, environment and network policy, so it proves those. */ -}}
{{- if (.Values.doctor).enabled }}
{{- $name := printf "%s-doctor" (include "kvtls.fullname" .) }}
{{- if .Values.rbac.create }}
{{- $common := dict "root" . "name" $name "account" (include "kvtls.serviceAccount" .) }}
{{- include "kvtls.grant" (merge (dict "namespace" .Release.Namespace "rules" (include "kvtls.doctorRules" .)) $common) }}
{{- include "kvtls.grant" (merge (dict "name" (print $name "-classes") "rules" (include "kvtls.gatewayClassRules" .)) $common) }}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kvtls.podLabels" . | nindent 4 }}
  annotations: {{- merge (dict "helm.sh/hook" "test") (.Values.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
      restartPolicy: Never
      serviceAccountName: {{ include "kvtls.serviceAccount" . }}
      {{- include "kvtls.podBasics" . | nindent 6 }}
      containers:
        - name: kvtls
          {{- include "kvtls.containerBasics" . | nindent 10 }}
          args:
            - doctor
            - {{ printf "--operator-namespace=%s" .Release.Namespace | quote }}
            {{- if .Values.managedIdentity }}
            - --managed-identity
            {{- end }}
            {{- range .Values.doctor.uris }}
            - {{ printf "--uri=%s" . | quote }}
            {{- end }}
          {{- with include "kvtls.env" . | trim }}
          env: {{- nindent 12 . }}
          {{- end }}
      {{- include "kvtls.mounts" . }}
{{- end }}
