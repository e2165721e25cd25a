# Has Traefik serve the Secret of certificate.yaml for each host that has no certificate of its own.
apiVersion: traefik.io/v1alpha1
kind: TLSStore
metadata:
  name: default
spec:
  defaultCertificate: {secretName: default-tls}
