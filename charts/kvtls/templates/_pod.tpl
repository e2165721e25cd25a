{{/* What the operator's pods and the uninstall hook's have in common. */}}
{{- define "kvtls.podBasics" -}}
# A Service named kvtls-something would otherwise set variables that look like our settings.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "kvtls.containerBasics" -}}
{{- with .Values.image -}}
{{- /* A template would print a long number with an exponent. */ -}}
{{- $tag := ternary .tag (toJson .tag) (or (kindIs "string" .tag) (kindIs "invalid" .tag)) -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ $tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* "true", or nothing. */}}
{{- define "kvtls.workloadIdentity" -}}
{{- $clientId := or .Values.azure.clientId (get .Values.serviceAccount.annotations "azure.workload.identity/client-id") -}}
{{- if and $clientId (not .Values.azure.existingSecret) (not .Values.managedIdentity) }}true{{ end -}}
{{- end -}}

{{/* Whether the pods ask for the webhook, which also supplies the tenant that ServiceAccount identities default to. */}}
{{- define "kvtls.usesWebhook" -}}
{{- $forAccounts := and (or .Values.serviceAccountIdentities .Values.requireServiceAccount) (not .Values.azure.clientId) -}}
{{- $labels := include "kvtls.labelsWith" (list . .Values.podLabels) | fromYaml -}}
{{- if or (include "kvtls.workloadIdentity" .) $forAccounts (hasKey $labels "azure.workload.identity/use") }}true{{ end -}}
{{- end -}}

{{- define "kvtls.podLabels" -}}
{{- $labels := include "kvtls.labelsWith" (list . .Values.podLabels) | fromYaml }}
{{- if include "kvtls.usesWebhook" . }}
{{- $_ := set $labels "azure.workload.identity/use" "true" }}
{{- end }}
{{- toYaml $labels }}
{{- end -}}

{{/* The access policy's file, or nothing. */}}
{{- define "kvtls.policy" -}}
{{- $everything := list (dict "namespaces" (list "*") "certificates" (list "*/*")) -}}
{{- with ternary $everything .Values.accessPolicy.rules (eq (toString .Values.accessPolicy.allowAll) "true") }}{{ dict "rules" . | toYaml }}{{ end -}}
{{- end -}}

{{/* Which objects are this release's. The uninstall hook needs to know too. */}}
{{- define "kvtls.classArgs" -}}
{{- range $value := list "ingressClass" "ingressControllers" "gatewayClass" }}
- {{ printf "--%s=%s" (kebabcase $value) (get $.Values $value | join ",") | quote }}
{{- end }}
{{- if (.Values.customResources).enabled }}
- "--custom-resources"
{{- end }}
{{- end -}}

{{/* The uninstall hook's. The notes print them too, for when it cannot start. */}}
{{- define "kvtls.releaseArgs" -}}
- release
{{- include "kvtls.classArgs" . }}
{{- with .Values.watchNamespaces }}
- {{ printf "--watch-namespaces=%s" (join "," .) | quote }}
{{- else }}
- --all-namespaces
{{- end }}
{{- with .Values.labelSelector }}
- {{ printf "--label-selector=%s" . | quote }}
{{- end }}
- "--rollout-record={{ .Release.Namespace }}/{{ include "kvtls.rolloutRecord" . }}"
{{- end -}}

{{- define "kvtls.args" -}}
- run
{{- include "kvtls.classArgs" . }}
{{- with .Values.watchNamespaces }}
- {{ printf "--watch-namespaces=%s" (join "," .) | quote }}
{{- end }}
{{- with .Values.crlHosts }}
- {{ printf "--crl-hosts=%s" (join "," .) | quote }}
{{- end }}
- "--secret-sync={{ .Values.secretSync }}"
{{- range $value := list "labelSelector" "cloud" "keyvaultDnsSuffix" "pollInterval" "rotationDelay" "crlInterval" "useIngressTls" "tlsCertificateIssuer" "tlsCertificateIssuerTypeDefault" "progressDeadline" "leaseDuration" "httpAddress" "logFormat" }}
{{- with get $.Values $value }}
- {{ printf "--%s=%s" (kebabcase $value) . | quote }}
{{- end }}
{{- end }}
{{- range $value := list "tlsCertificateIssuerOverrides" "tlsCertificateIssuerTypeOverrides" }}
{{- range $suffix, $issuer := get $.Values $value }}
- {{ printf "--%s=%s=%s" (kebabcase $value) $suffix $issuer | quote }}
{{- end }}
{{- end }}
{{- range $value := list "syncUnmanaged" "adoptCsiSecrets" "managedIdentity" "serviceAccountIdentities" "requireServiceAccount" "finalizer" "dryRun" "leaderElect" }}
{{- if get $.Values $value }}
- "--{{ kebabcase $value }}"
{{- end }}
{{- end }}
{{- range $target, $address := .Values.probe }}
- {{ printf "--probe=%s=%s" $target $address | quote }}
{{- end }}
{{- if ne (.Values.logLevel | default "info") "info" }}
- "--log-level={{ .Values.logLevel }}"
{{- end }}
- "--lease-name={{ include "kvtls.lease" . }}"
{{- if include "kvtls.policy" . }}
- "--access-policy=/etc/kvtls/policy/policy.yaml"
{{- end }}
{{- if or (.Values.caBundle).pem (.Values.caBundle).configMap }}
- "--ca-bundle=/etc/kvtls/ca-bundle/{{ include "kvtls.caBundleKey" . }}"
{{- end }}
{{- range $value := list "holdRegressions" "safeCutover" }}
{{- if eq (toString (get $.Values $value)) "false" }}
- "--{{ kebabcase $value }}=false"
{{- end }}
{{- end }}
{{- end -}}

{{- define "kvtls.env" -}}
{{- $plain := dict "AZURE_CLIENT_ID" .Values.azure.clientId "AZURE_TENANT_ID" .Values.azure.tenantId "AZURE_AUTHORITY_HOST" .Values.azure.authorityHost "HTTPS_PROXY" .Values.proxy.https "HTTP_PROXY" .Values.proxy.http }}
{{- if or .Values.proxy.https .Values.proxy.http }}
{{- $_ := set $plain "NO_PROXY" (prepend .Values.proxy.noProxy "$(KUBERNETES_SERVICE_HOST)" | join ",") }}
{{- end }}
{{- if .Values.extraCa.configMap }}
{{- $_ := set $plain "SSL_CERT_DIR" "/etc/ssl/certs:/etc/kvtls/ca" }}
{{- end }}
{{- range $name, $value := $plain }}
{{- if $value }}
- name: {{ $name }}
  value: {{ quote $value }}
{{- end }}
{{- end }}
{{- with .Values.azure.existingSecret }}
- name: AZURE_CLIENT_SECRET
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: client-secret}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* It ends a container and then its pod, at the depth that they have in a Deployment. */}}
{{- define "kvtls.mounts" -}}
      {{- $mounts := dict }}
      {{- if include "kvtls.policy" . }}
      {{- $_ := set $mounts "policy" (include "kvtls.fullname" .) }}
      {{- end }}
      {{- with .Values.extraCa.configMap }}
      {{- $_ := set $mounts "ca" . }}
      {{- end }}
      {{- with include "kvtls.caBundleConfigMap" . }}
      {{- $_ := set $mounts "ca-bundle" . }}
      {{- end }}
      {{- if or $mounts .Values.extraVolumeMounts }}
          volumeMounts:
            {{- range $name, $_ := $mounts }}
            - {name: {{ $name }}, mountPath: /etc/kvtls/{{ $name }}, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      {{- end }}
      {{- if or $mounts .Values.extraVolumes }}
      volumes:
        {{- range $name, $configMap := $mounts }}
        - {name: {{ $name }}, configMap: {name: {{ quote $configMap }}}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
{{- end -}}
