# A stand-in for Azure's workload identity webhook: a pod with its label gets a projected token, and the path to it.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: workload-identity}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchLabels: {azure.workload.identity/use: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [
            JSONPatch{op: "add", path: "/spec/volumes/-", value: Object.spec.volumes{
              name: "azure-identity-token",
              projected: Object.spec.volumes.projected{sources: [Object.spec.volumes.projected.sources{
                serviceAccountToken: Object.spec.volumes.projected.sources.serviceAccountToken{
                  audience: "api://AzureADTokenExchange", path: "azure-identity-token"
                }
              }]}
            }},
            JSONPatch{op: "add", path: "/spec/containers/0/volumeMounts/-", value: Object.spec.containers.volumeMounts{
              name: "azure-identity-token", mountPath: "/var/run/secrets/azure/tokens", readOnly: true
            }},
            JSONPatch{op: "add", path: "/spec/containers/0/env/-", value: Object.spec.containers.env{
              name: "AZURE_FEDERATED_TOKEN_FILE", value: "/var/run/secrets/azure/tokens/azure-identity-token"
            }}
          ]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: workload-identity}
spec: {policyName: workload-identity}
