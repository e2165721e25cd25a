# The annotations are those of an Ingress, and apply to every listener that terminates TLS.
#
# Each reference is written out, as kv-gw-cert-<gateway>-<listener>. kvtls would add them, but then every client-side
# `kubectl apply` would erase them again.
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
    - name: shop
      protocol: HTTPS
      port: 443
      hostname: shop.example.com
      tls:
        mode: Terminate
        certificateRefs: [{name: kv-gw-cert-edge-shop}]
    # A listener's options win over the annotations, and work without them.
    - name: api
      protocol: HTTPS
      port: 443
      hostname: api.example.com
      tls:
        mode: Terminate
        certificateRefs: [{name: kv-gw-cert-edge-api}]
        options:
          kubernetes.azure.com/tls-cert-keyvault-uri: https://shop-vault.vault.azure.net/certificates/api
