# It needs Gateway API 1.5, which AKS has from Kubernetes 1.36, and with Istio its version 1.30. The parent has to allow it:
#   kubectl patch gateway edge --type merge --patch '{"spec": {"allowedListeners": {"namespaces": {"from": "Same"}}}}'
apiVersion: gateway.networking.k8s.io/v1
kind: ListenerSet
metadata:
  name: blog
  annotations:
    kubernetes.azure.com/tls-cert-keyvault-managed: "true"
    kubernetes.azure.com/tls-cert-keyvault-uri: https://blog-vault.vault.azure.net/certificates/blog
spec:
  parentRef: {name: edge}
  listeners:
    - name: blog
      protocol: HTTPS
      port: 443
      hostname: blog.example.com
      tls:
        mode: Terminate
        certificateRefs: [{name: kv-ls-cert-blog-blog}]
