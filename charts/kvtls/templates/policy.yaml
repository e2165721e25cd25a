{{- with include "kvtls.policy" . }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "kvtls.metadata" $ | nindent 2 }}
data:
  policy.yaml: | {{- . | nindent 4 }}
{{- end }}
