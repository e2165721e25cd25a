{{- /* The Lease's requests then queue with those of Kubernetes' own elections, and never behind a write. */ -}}
{{- if and .Values.leaseFlowSchema .Values.leaderElect }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "kvtls.fullname" . }}-lease
  labels: {{- include "kvtls.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "kvtls.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ .Release.Namespace | quote }}]
          verbs: [get, create, patch]
{{- end }}
