apiVersion: v1
kind: Service
metadata: {{- include "kvtls.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # An unready replica's metrics are the ones most worth having.
  publishNotReadyAddresses: true
  selector: {{- include "kvtls.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ include "kvtls.port" . }}, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: {{ .Values.serviceMonitor.apiVersion }}
kind: ServiceMonitor
metadata:
  name: {{ include "kvtls.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kvtls.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "kvtls.selector" . | nindent 6 }}
  endpoints:
    - port: http
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
      # Keeps the label `namespace` of kvtls_namespace_objects from being replaced with the operator's own.
      honorLabels: true
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kvtls.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kvtls.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
{{- /* The file has the defaults, so that it is also a rule file of its own. */}}
{{- $alerts := .Files.Get "files/alerts.yaml" }}
{{- with .Values.prometheusRule }}
{{- $alerts = regexReplaceAll `(?s)(KvtlsCertificateExpiring.*?< )14( .*?under )14` $alerts (printf "${1}%[1]v${2}%[1]v" (.expiringDays | default 14)) }}
{{- $alerts = regexReplaceAll `(?s)(KvtlsCertificateAboutToExpire.*?< )2( .*?under )2` $alerts (printf "${1}%[1]v${2}%[1]v" (.aboutToExpireDays | default 2)) }}
{{- $alerts = regexReplaceAll `(?s)(KvtlsCertificateNotRead.*?> )60( .*?over )60` $alerts (printf "${1}%[1]v${2}%[1]v" (.unreadMinutes | default 60)) }}
{{- $alerts = regexReplaceAll `(?s)(KvtlsPinForgotten.*?for: )24(h.*?for )24` $alerts (printf "${1}%[1]v${2}%[1]v" (.pinnedHours | default 24)) }}
{{- end }}
spec: {{- $alerts | nindent 2 }}
{{- end }}
