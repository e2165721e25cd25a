{{- if .Values.rbac.create }}
{{- $name := include "kvtls.fullname" . }}
{{- $common := dict "root" . "account" (include "kvtls.serviceAccount" .) }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "kvtls.grant" (merge (dict "name" $name "namespace" . "rules" (include "kvtls.rules" $)) $common) }}
{{- end }}
{{- include "kvtls.grant" (merge (dict "name" (print $name "-classes") "rules" (include "kvtls.classRules" .)) $common) }}
{{- if .Values.secretSync }}
{{- $rules := include "kvtls.rolloutRules" (dict "root" . "verbs" (ternary "get, list, watch" "get, list, watch, create, patch" .Values.dryRun)) }}
{{- include "kvtls.grant" (merge (dict "name" (print $name "-rollout") "namespace" .Release.Namespace "rules" $rules) $common) }}
{{- end }}
{{- if and .Values.leaderElect (not .Values.dryRun) }}
{{- include "kvtls.grant" (merge (dict "name" (print $name "-lease") "namespace" .Release.Namespace "rules" (include "kvtls.leaseRules" .)) $common) }}
{{- end }}
{{- end }}
