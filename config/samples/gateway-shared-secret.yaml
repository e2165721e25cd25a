# One certificate, in one namespace, for Gateways in another. Their teams never have the key.
# It needs the chart's customResources.enabled.
apiVersion: kvtls.dev/v1
kind: KeyVaultCertificate
metadata: {name: wildcard, namespace: certificates}
spec:
  uri: https://shop-vault.vault.azure.net/certificates/wildcard
---
# Without it the Gateway's controller refuses the reference, with RefNotPermitted. Every Gateway API has v1beta1.
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata: {name: wildcard, namespace: certificates}
spec:
  from: [{group: gateway.networking.k8s.io, kind: Gateway, namespace: shop}]
  to: [{group: "", kind: Secret, name: wildcard}]
---
# It has no annotations: kvtls fills the Secret, and leaves this Gateway alone.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: shared, namespace: shop}
spec:
  gatewayClassName: approuting-istio
  listeners:
    - name: https
      protocol: HTTPS
      port: 443
      hostname: "*.example.com"
      tls:
        certificateRefs: [{name: wildcard, namespace: certificates}]
