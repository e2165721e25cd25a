# The annotations are those of an Ingress, and apply to every listener that terminates TLS.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: edge
  annotations:
    kubernetes.azure.com/tls-cert-keyvault-managed: "true"
    kubernetes.azure.com/tls-cert-keyvault-uri: https://shop-vault.vault.azure.net/certificates/web
spec:
  gatewayClassName: approuting-istio
  listeners:
    # No tls block: the CRD refuses one with neither references nor options.
    - name: shop
      protocol: HTTPS
      port: 443
      hostname: shop.example.com
    # A listener's options win over the annotations, and work without them.
    - name: api
      protocol: HTTPS
      port: 443
      hostname: api.example.com
      tls:
        mode: Terminate
        options:
          kubernetes.azure.com/tls-cert-keyvault-uri: https://shop-vault.vault.azure.net/certificates/api
