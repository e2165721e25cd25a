{{- /* It runs once the operator and its rights are gone, so nothing can put the marks back. It brings its own. */ -}}
{{- /*
Only where Helm itself installs the chart, which is where `lookup` has an answer. Argo CD runs `helm template`, and never
finishes a deletion whose hook has a ClusterRole.
*/ -}}
{{- if and .Values.uninstallHook.enabled .Values.rbac.create (not .Values.dryRun) (lookup "v1" "Secret" .Release.Namespace "") }}
{{- $name := printf "%s-release" (include "kvtls.fullname" .) }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kvtls.labels" . | nindent 4 }}
  annotations: {{- toYaml $first | nindent 4 }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "kvtls.grant" (dict "root" $ "name" $name "account" $name "namespace" . "annotations" $first "rules" (include "kvtls.releaseRules" $)) }}
{{- end }}
{{- $rules := include "kvtls.rolloutRules" (dict "root" . "verbs" "get, delete") }}
{{- include "kvtls.grant" (dict "root" . "name" (print $name "-rollout") "account" $name "namespace" .Release.Namespace "annotations" $first "rules" $rules) }}
{{- if .Values.ingressControllers }}
{{- include "kvtls.grant" (dict "root" . "name" (print $name "-classes") "account" $name "annotations" $first "rules" (include "kvtls.classRules" .)) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kvtls.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "kvtls.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "kvtls.podBasics" . | nindent 6 }}
      containers:
        {{- /* The operator's name for it, since a pod's annotations may refer to that. */}}
        - name: kvtls
          {{- include "kvtls.containerBasics" . | nindent 10 }}
          args: {{- include "kvtls.releaseArgs" . | nindent 12 }}
{{- end }}
