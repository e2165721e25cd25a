{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "kvtls.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "kvtls.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: http}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
        {{- $ports := toStrings .Values.networkPolicy.egressPorts }}
        {{- range .Values.probe }}
        {{- $ports = append $ports (splitList ":" . | last) }}
        {{- end }}
        {{- if .Values.crlHosts }}
        {{- $ports = append $ports "80" }}
        {{- end }}
        {{- range uniq $ports }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
{{- end }}
