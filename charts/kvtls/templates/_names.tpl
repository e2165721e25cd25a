{{/* Short enough for "-release" to follow within 63 characters. */}}
{{- define "kvtls.fullname" -}}
{{- $generated := ternary .Release.Name (printf "%s-kvtls" .Release.Name) (contains "kvtls" .Release.Name) -}}
{{- .Values.fullnameOverride | default $generated | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "kvtls.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "kvtls.fullname" .) -}}
{{- end -}}

{{- define "kvtls.rolloutRecord" -}}
{{- include "kvtls.lease" . }}-rollout
{{- end -}}

{{- define "kvtls.lease" -}}
{{- .Values.leaseName | default (include "kvtls.fullname" .) -}}
{{- end -}}

{{/* `kvtls explain` finds the Deployment by the first of these. */}}
{{- define "kvtls.selector" -}}
app.kubernetes.io/name: kvtls
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "kvtls.labels" -}}
{{ include "kvtls.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- with omit (.Values.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* Takes the root and further labels, which win over commonLabels. */}}
{{- define "kvtls.labelsWith" -}}
{{- $root := first . -}}
{{- $common := merge dict (last . | default dict) ($root.Values.commonLabels | default dict) -}}
{{- include "kvtls.labels" (dict "Release" $root.Release "Chart" $root.Chart "Values" (dict "commonLabels" $common)) -}}
{{- end -}}

{{- define "kvtls.metadata" -}}
name: {{ include "kvtls.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "kvtls.labels" . | nindent 2 }}
{{- end -}}

{{- define "kvtls.port" -}}
{{- .Values.httpAddress | splitList ":" | last -}}
{{- end -}}

{{/* Nothing when there is no bundle. An upgrade with --reuse-values may have no caBundle at all. */}}
{{- define "kvtls.caBundleConfigMap" -}}
{{- if (.Values.caBundle).pem }}{{ include "kvtls.fullname" . }}-ca-bundle{{ else }}{{ (.Values.caBundle).configMap | default "" }}{{ end -}}
{{- end -}}

{{- define "kvtls.caBundleKey" -}}
{{- (.Values.caBundle).key | default "ca.crt" -}}
{{- end -}}
