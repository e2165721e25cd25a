apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kvtls.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not .Values.leaderElect }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "kvtls.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kvtls.podLabels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "kvtls.serviceAccount" . }}
      {{- include "kvtls.podBasics" . | nindent 6 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "kvtls.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: kvtls
          {{- include "kvtls.containerBasics" . | nindent 10 }}
          args: {{- include "kvtls.args" . | nindent 12 }}
          {{- with include "kvtls.env" . | trim }}
          env: {{- nindent 12 . }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ include "kvtls.port" . }}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
      {{- include "kvtls.mounts" . }}
