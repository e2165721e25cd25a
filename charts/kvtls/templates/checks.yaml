{{- /* Mistakes that span several values, which the schema cannot explain well. */ -}}
{{- $hasIdentity := or (include "kvtls.workloadIdentity" .) .Values.azure.existingSecret .Values.managedIdentity -}}
{{- /* A ServiceAccount from elsewhere may carry a client id that we cannot see. */ -}}
{{- $hasIdentity = or $hasIdentity (and (include "kvtls.usesWebhook" .) (not .Values.serviceAccount.create)) -}}
{{- range .Values.extraEnv -}}
{{- $hasIdentity = or $hasIdentity (eq .name "AZURE_CLIENT_ID") -}}
{{- end -}}
{{- if and $hasIdentity (not (or .Values.accessPolicy.rules .Values.requireServiceAccount .Values.accessPolicy.allowAll)) -}}
{{- fail `

The operator has an Azure identity, so whoever can write an Ingress could obtain any key that it can read. Choose one:

  accessPolicy.rules           list which namespaces may use which certificates
  requireServiceAccount=true   have each team read the vault as its own ServiceAccount
  accessPolicy.allowAll=true   accept that, on a cluster with one team` -}}
{{- end -}}
{{- if and .Values.accessPolicy.rules .Values.accessPolicy.allowAll -}}
{{- fail "accessPolicy.rules and accessPolicy.allowAll contradict each other: set only one" -}}
{{- end -}}
{{- /* The operator refuses these too, but only once its pods have restarted. */ -}}
{{- range $rule := .Values.accessPolicy.rules -}}
{{- range $glob := $rule.certificates -}}
{{- range $half := splitList "/" $glob -}}
{{- $isAmbiguous := regexMatch `[*?].*\{namespace\}.*[*?]` $half -}}
{{- range splitList "--" $half -}}
{{- $isAmbiguous = or $isAmbiguous (and (contains "{namespace}" .) (regexMatch "[*?]" .)) -}}
{{- end -}}
{{- if $isAmbiguous -}}
{{- fail (printf "in accessPolicy.rules, %q would give one namespace the certificates of another, as it gives shop those of shop-eu: keep wildcards to one side of {namespace}, and set them apart with two dashes, as in {namespace}--*" $glob) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if and .Values.azure.existingSecret (not (and .Values.azure.clientId .Values.azure.tenantId)) -}}
{{- fail "azure.existingSecret needs azure.clientId and azure.tenantId too" -}}
{{- end -}}
{{- if and (gt (int .Values.replicas) 1) (not .Values.leaderElect) -}}
{{- fail "with leaderElect=false, set replicas=1" -}}
{{- end -}}
{{- if and (.Values.caBundle).pem (.Values.caBundle).configMap -}}
{{- fail "caBundle.pem and caBundle.configMap contradict each other: set only one" -}}
{{- end -}}
{{- if has (include "kvtls.rolloutRecord" .) (list (include "kvtls.fullname" .) (.Values.caBundle).configMap) -}}
{{- fail "the rollout record, which more people may write, would be the ConfigMap of the access policy or the CA bundle: set another leaseName" -}}
{{- end -}}
{{- if contains "PRIVATE KEY" ((.Values.caBundle).pem | default "") -}}
{{- fail "caBundle.pem holds a private key, which must not go into a ConfigMap: keep only the certificates" -}}
{{- end -}}
{{- if and (.Values.customResources).enabled (not .Values.secretSync) -}}
{{- fail "customResources.enabled needs secretSync, since filling Secrets is all that those resources are for" -}}
{{- end -}}
{{- if and .Values.probe (not .Values.secretSync) -}}
{{- fail "probe needs secretSync, since it compares what is served with kvtls's own Secrets" -}}
{{- end -}}
