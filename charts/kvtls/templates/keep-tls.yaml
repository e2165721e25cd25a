{{- /* Carries a managed object's TLS through an update that leaves it out. If anything goes wrong, the update goes ahead. */ -}}
{{- /* Offline, as in `helm template`, Helm knows no kinds unless it is given --api-versions. */}}
{{- $hasV1 := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- $isServed := or $hasV1 (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy") }}
{{- $wish := toString .Values.admissionPolicy.keepTls }}
{{- if or (eq $wish "true") (and (eq $wish "auto") $isServed (not .Values.dryRun)) }}
{{- $version := ternary "v1" "v1beta1" (or $hasV1 (and (not $isServed) (semverCompare ">=1.36-0" .Capabilities.KubeVersion.Version))) }}
{{- $controllers := list }}
{{- range .Values.ingressControllers }}
{{- $controllers = append $controllers (printf "^%s$" (regexQuoteMeta . | replace `\*` ".*" | replace `\?` ".")) }}
{{- end }}
{{- $rules := dict
  "ingress" (dict "apiGroups" (list "networking.k8s.io") "resources" (list "ingresses"))
  "gateway" (dict "apiGroups" (list "gateway.networking.k8s.io") "resources" (list "gateways" "listenersets")) }}
{{- range $kind, $rule := $rules }}
{{- $name := printf "%s-keep-%s-tls" (include "kvtls.fullname" $) $kind }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "kvtls.labels" $ | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  {{- if eq $kind "ingress" }}
  # It runs once for each IngressClass, to learn that one's controller and whether it is the default.
  paramKind: {apiVersion: networking.k8s.io/v1, kind: IngressClass}
  {{- end }}
  matchConstraints:
    resourceRules:
      - {{ merge (dict "apiVersions" (list "v1") "operations" (list "UPDATE")) $rule | toJson }}
    {{- with $.Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
  variables:
    # A misspelt "true" counts, since a mistake must not cost the TLS either.
    - name: optedIn
      expression: >-
        ['kubernetes.azure.com/tls-cert-keyvault-managed', 'kvtls.dev/cert-manager'].exists(key,
          !(object.metadata.?annotations[?key].orValue('').trim().lowerAscii() in ['', 'false']))
    {{- if eq $kind "ingress" }}
    - name: className
      expression: object.spec.?ingressClassName.orValue(object.metadata.?annotations[?'kubernetes.io/ingress.class'].orValue('').trim())
    - name: isOfThisClass
      expression: >-
        variables.className == params.metadata.name || variables.className == ''
          && params.metadata.?annotations[?'ingressclass.kubernetes.io/is-default-class'].orValue('') == 'true'
    - name: isOurs
      expression: >-
        variables.className in {{ toJson $.Values.ingressClass }} || variables.isOfThisClass
          && (params.metadata.name in {{ toJson $.Values.ingressClass }}
            || {{ toJson $controllers }}.exists(pattern, params.spec.controller.matches(pattern)))
    {{- else }}
    # A ListenerSet's class is its parent's, which only the annotation that kvtls writes can tell here.
    - name: isOurs
      expression: >-
        object.spec.?gatewayClassName.orValue(oldObject.metadata.?annotations[?'kvtls.dev/class'].orValue(''))
          in {{ toJson $.Values.gatewayClass }}
    {{- end }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        {{- /* A patch's value cannot be a typed part of the old object, so each is rebuilt as plain maps. */}}
        {{- if eq $kind "ingress" }}
        expression: >-
          variables.optedIn && variables.isOurs && size(object.spec.?tls.orValue([])) == 0 && size(oldObject.spec.?tls.orValue([])) > 0
            ? [JSONPatch{op: 'add', path: '/spec/tls', value: oldObject.spec.tls.map(entry,
                {'hosts': dyn(entry.?hosts.orValue([])), 'secretName': dyn(entry.?secretName.orValue(''))})}]
            : []
        {{- else }}
        {{- $old := "oldObject.spec.listeners.filter(old, old.name == listener.name && size(old.?tls.?certificateRefs.orValue([])) > 0)" }}
        {{- $references := printf "%s[0].tls.certificateRefs.map(to, ['group', 'kind', 'name', 'namespace'].transformMapEntry(_, key, to[?key].hasValue(), {key: string(to[key])}))" $old }}
        expression: >-
          object.spec.listeners.transformList(index, listener,
            variables.isOurs
              && (variables.optedIn || listener.?tls.?options[?'kubernetes.azure.com/tls-cert-keyvault-uri'].hasValue())
              && (listener.protocol == 'HTTPS' || listener.protocol == 'TLS' && has(listener.tls))
              && listener.?tls.?mode.orValue('Terminate') == 'Terminate'
              && size(listener.?tls.?certificateRefs.orValue([])) == 0
              && size({{ $old }}) > 0,
            has(listener.tls)
              ? JSONPatch{op: 'add', path: '/spec/listeners/' + string(index) + '/tls/certificateRefs', value: {{ $references }}}
              : JSONPatch{op: 'add', path: '/spec/listeners/' + string(index) + '/tls',
                  value: {'mode': dyn('Terminate'), 'certificateRefs': dyn({{ $references }})}})
        {{- end }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "kvtls.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  {{- if eq $kind "ingress" }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
{{- end }}
