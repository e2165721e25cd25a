{{- if .Values.admissionPolicy.enabled }}
{{- $clouds := dict "public" "vault.azure.net" "usgov" "vault.usgovcloudapi.net" "china" "vault.azure.cn" }}
{{- $suffix := .Values.keyvaultDnsSuffix | default (get $clouds .Values.cloud) }}
{{- $shape := printf "https://<vault>.%s/certificates/<name>[/<version>]" $suffix }}
{{- $pattern := printf "(?i)^https://[a-z0-9-]{3,24}[.]%s(:443)?/(certificates|secrets)/[a-z0-9-]{1,127}(/[a-z0-9]{32})?/?([?]api-version=[a-z0-9-]+([.][a-z0-9-]+)*)?$" (replace "." "[.]" $suffix) }}
{{- $denies := eq (.Values.admissionPolicy.action | default "Warn") "Deny" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "kvtls.fullname" . }}
  labels: {{- include "kvtls.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], resources: [ingresses], operations: [CREATE, UPDATE]}
      - apiGroups: [gateway.networking.k8s.io]
        apiVersions: [v1]
        resources: [gateways, listenersets]
        operations: [CREATE, UPDATE]
    {{- with .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
  {{- if $denies }}
  # Else a mistake from before would keep out kvtls's verdict, and the removal of any finalizer.
  matchConditions:
    - name: changes-what-is-checked
      expression: >-
        oldObject == null ||
        ['kubernetes.azure.com/tls-cert-keyvault-managed', 'kubernetes.azure.com/tls-cert-keyvault-uri'].exists(key,
          object.metadata.?annotations[?key].orValue('') != oldObject.metadata.?annotations[?key].orValue('')) ||
        dyn(object.spec).?listeners.orValue([]).map(listener, listener.?tls.?options[?'kubernetes.azure.com/tls-cert-keyvault-uri'].orValue(''))
          .filter(uri, uri != '') !=
        dyn(oldObject.spec).?listeners.orValue([]).map(listener, listener.?tls.?options[?'kubernetes.azure.com/tls-cert-keyvault-uri'].orValue(''))
          .filter(uri, uri != '')
  {{- end }}
  variables:
    - name: managed
      expression: object.metadata.?annotations[?'kubernetes.azure.com/tls-cert-keyvault-managed'].orValue('').trim().lowerAscii()
    - name: uri
      expression: object.metadata.?annotations[?'kubernetes.azure.com/tls-cert-keyvault-uri'].orValue('').trim()
    - name: listenerUris
      expression: >-
        dyn(object.spec).?listeners.orValue([]).map(listener,
          listener.?tls.?options[?'kubernetes.azure.com/tls-cert-keyvault-uri'].orValue('').trim())
    {{- if $denies }}
    - name: oldUris
      expression: >-
        oldObject == null ? [] :
        dyn(oldObject.spec).?listeners.orValue([]).map(listener,
          listener.?tls.?options[?'kubernetes.azure.com/tls-cert-keyvault-uri'].orValue('').trim()) +
        (oldObject.metadata.?annotations[?'kubernetes.azure.com/tls-cert-keyvault-managed'].orValue('').trim().lowerAscii() == 'true'
          ? [oldObject.metadata.?annotations[?'kubernetes.azure.com/tls-cert-keyvault-uri'].orValue('').trim()] : [])
    {{- end }}
  validations:
    - expression: variables.managed in ['', 'true', 'false']
      message: kubernetes.azure.com/tls-cert-keyvault-managed must be "true" or "false"
    - expression: >-
        variables.managed != 'true' || variables.uri != '' ||
        variables.listenerUris.size() > 0 && variables.listenerUris.exists(uri, uri != '')
      message: kubernetes.azure.com/tls-cert-keyvault-uri is missing; set it to {{ $shape }}
    - expression: >-
        (variables.listenerUris + (variables.managed == 'true' ? [variables.uri] : []))
          .all(uri, uri == '' || {{ if $denies }}uri in variables.oldUris || {{ end }}uri.matches('{{ $pattern }}'))
      message: kubernetes.azure.com/tls-cert-keyvault-uri is malformed; write it as {{ $shape }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "kvtls.fullname" . }}
  labels: {{- include "kvtls.labels" . | nindent 4 }}
spec:
  policyName: {{ include "kvtls.fullname" . }}
  validationActions: [{{ .Values.admissionPolicy.action | default "Warn" }}]
{{- end }}
