# Made by `make generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: keyvaultcertificates.kvtls.dev
spec:
  group: kvtls.dev
  names:
    categories:
    - kvtls
    kind: KeyVaultCertificate
    plural: keyvaultcertificates
    shortNames:
    - kvcert
    singular: keyvaultcertificate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.uri
      name: Source
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.expires
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Keeps a TLS Secret filled and rotated from a certificate in Azure Key Vault.
        properties:
          spec:
            description: Where the certificate comes from, and which Secret it goes to.
            properties:
              caUris:
                description: Certificates or secrets in Key Vault whose CAs go into the Secret as ca.crt.
                items:
                  maxLength: 512
                  pattern: >-
                    ^https://[^/?#@\s]+/(certificates|secrets)/[-0-9A-Za-z]{1,127}(/[0-9A-Za-z]{32})?/?(\?api-version=[-.0-9A-Za-z]+)?$
                  type: string
                maxItems: 100
                type: array
              hosts:
                description: The names that it must cover. A new version that drops one is held back.
                items:
                  maxLength: 253
                  pattern: >-
                    ^((\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|[0-9a-f]*:[0-9a-f:.]+)$
                  type: string
                maxItems: 1000
                type: array
              secretName:
                description: The Secret to fill. It defaults to this resource's name.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              secretTemplate:
                description: >-
                  Labels and annotations for the Secret. One that is taken out here goes from the
                  Secret.
                properties:
                  annotations:
                    additionalProperties:
                      maxLength: 1024
                      type: string
                    description: Annotations for the Secret.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "kvtls sets app.kubernetes.io/managed-by and the keys under kvtls.dev/ itself: take them out"
                      rule: >-
                        self.all(key, !key.startsWith('kvtls.dev/') && key !=
                        'app.kubernetes.io/managed-by')
                  labels:
                    additionalProperties:
                      pattern: ^([0-9A-Za-z]([-_.0-9A-Za-z]{0,61}[0-9A-Za-z])?)?$
                      type: string
                    description: Labels for the Secret.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "kvtls sets app.kubernetes.io/managed-by and the keys under kvtls.dev/ itself: take them out"
                      rule: >-
                        self.all(key, !key.startsWith('kvtls.dev/') && key !=
                        'app.kubernetes.io/managed-by')
                type: object
              serviceAccountName:
                description: >-
                  A ServiceAccount in this namespace to read the vault as. It defaults to the
                  operator's own identity.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              uri:
                description: >-
                  The certificate, as in `https://shop.vault.azure.net/certificates/web`. With a
                  version at the end, it never rotates.
                maxLength: 512
                pattern: >-
                  ^https://[^/?#@\s]+/(certificates|secrets)/[-0-9A-Za-z]{1,127}(/[0-9A-Za-z]{32})?/?(\?api-version=[-.0-9A-Za-z]+)?$
                type: string
              usage:
                default: Server
                description: Whether it is checked as a server's certificate or as a client's.
                enum:
                - Server
                - Client
                type: string
            required:
            - uri
            type: object
          status:
            default:
              observedGeneration: -1
            description: What kvtls has found.
            nullable: true
            properties:
              certificates:
                description: How many CAs are in ca.crt.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: There is one, of the type Ready.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: What is wrong and what to do, if anything is.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this condition is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The verdict, or InvalidInput for Stalled.
                      type: string
                    status:
                      description: Ready is True when Healthy, Unknown when Progressing, and False when Degraded.
                      type: string
                    type:
                      description: Ready, or Stalled while only an edit of the resource can help.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expires:
                description: When the certificate expires, or the first of a bundle's CAs.
                format: date-time
                nullable: true
                type: string
              health:
                description: Healthy, Progressing or Degraded.
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              omitted:
                description: How many more there are than fit.
                format: int64
                nullable: true
                type: integer
              problems:
                description: What is wrong with the object as a whole.
                items:
                  properties:
                    message:
                      description: What is wrong, and what to do.
                      type: string
                    reason:
                      description: The reason of its Warning, if it has one.
                      nullable: true
                      type: string
                  required:
                  - message
                  type: object
                type: array
              secrets:
                description: The Secrets that are not simply current, worst first.
                items:
                  properties:
                    cause:
                      description: Why it does not rotate.
                      nullable: true
                      properties:
                        message:
                          description: What is wrong, and what to do.
                          type: string
                        reason:
                          description: The reason of its Warning, if it has one.
                          nullable: true
                          type: string
                      required:
                      - message
                      type: object
                    held:
                      description: The thumbprint of an issuer's certificate that a safe cut-over is holding back.
                      nullable: true
                      type: string
                    name:
                      description: The Secret, or a bundle's ConfigMap.
                      type: string
                    notFollowed:
                      description: The value of a pin or an approval that cannot be followed.
                      nullable: true
                      type: string
                    pin:
                      description: The version that it is pinned to.
                      nullable: true
                      type: string
                    pinnedBy:
                      description: Who pinned it, when and why.
                      nullable: true
                      properties:
                        action:
                          description: pause, rollback, approve or resume.
                          type: string
                        at:
                          description: When it was run.
                          type: string
                        by:
                          description: The user, if the API server said who that was.
                          nullable: true
                          type: string
                        inherited:
                          description: It was run with -A, and the Secret took it from the rollout record.
                          type: boolean
                        named:
                          description: The user gave the version, with --to.
                          type: boolean
                        reason:
                          description: What the user gave as --reason.
                          nullable: true
                          type: string
                        version:
                          description: The version that it pinned or approved.
                          nullable: true
                          type: string
                      required:
                      - action
                      - at
                      type: object
                    problem:
                      description: Why hosts cannot rely on what it holds.
                      nullable: true
                      properties:
                        message:
                          description: What is wrong, and what to do.
                          type: string
                        reason:
                          description: The reason of its Warning, if it has one.
                          nullable: true
                          type: string
                      required:
                      - message
                      type: object
                    rotation:
                      description: current, waiting, pinned, held or stale.
                      nullable: true
                      type: string
                    serving:
                      description: nothing, version, earlierSource, adopted, or caBundle in the entry about ca.crt.
                      type: string
                    source:
                      description: What it should be filled from.
                      nullable: true
                      type: string
                  required:
                  - name
                  - serving
                  type: object
                type: array
              version:
                description: The Key Vault version in a certificate's Secret.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: KeyVaultCertificate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: keyvaultcabundles.kvtls.dev
spec:
  group: kvtls.dev
  names:
    categories:
    - kvtls
    kind: KeyVaultCABundle
    plural: keyvaultcabundles
    shortNames:
    - kvca
    singular: keyvaultcabundle
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.uris[0]
      name: Source
      type: string
    - jsonPath: .status.certificates
      name: CAs
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.expires
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps ca.crt in a ConfigMap or Secret filled with CA certificates from Azure
          Key Vault.
        properties:
          spec:
            description: Where the CAs come from, and where they go.
            properties:
              serviceAccountName:
                description: >-
                  A ServiceAccount in this namespace to read the vault as. It defaults to the
                  operator's own identity.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              target:
                default:
                  kind: ConfigMap
                description: What to fill. The key is ca.crt.
                properties:
                  kind:
                    default: ConfigMap
                    description: Gateway API reads a ConfigMap. Traefik, ingress-nginx and Istio read a Secret.
                    enum:
                    - ConfigMap
                    - Secret
                    type: string
                  name:
                    description: It defaults to this resource's name.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                type: object
              uris:
                description: >-
                  Certificates or secrets in Key Vault. Only their CA certificates are taken, and
                  never a key.
                items:
                  maxLength: 512
                  pattern: >-
                    ^https://[^/?#@\s]+/(certificates|secrets)/[-0-9A-Za-z]{1,127}(/[0-9A-Za-z]{32})?/?(\?api-version=[-.0-9A-Za-z]+)?$
                  type: string
                maxItems: 100
                minItems: 1
                type: array
            required:
            - uris
            type: object
          status:
            default:
              observedGeneration: -1
            description: What kvtls has found.
            nullable: true
            properties:
              certificates:
                description: How many CAs are in ca.crt.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: There is one, of the type Ready.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: What is wrong and what to do, if anything is.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this condition is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The verdict, or InvalidInput for Stalled.
                      type: string
                    status:
                      description: Ready is True when Healthy, Unknown when Progressing, and False when Degraded.
                      type: string
                    type:
                      description: Ready, or Stalled while only an edit of the resource can help.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expires:
                description: When the certificate expires, or the first of a bundle's CAs.
                format: date-time
                nullable: true
                type: string
              health:
                description: Healthy, Progressing or Degraded.
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              omitted:
                description: How many more there are than fit.
                format: int64
                nullable: true
                type: integer
              problems:
                description: What is wrong with the object as a whole.
                items:
                  properties:
                    message:
                      description: What is wrong, and what to do.
                      type: string
                    reason:
                      description: The reason of its Warning, if it has one.
                      nullable: true
                      type: string
                  required:
                  - message
                  type: object
                type: array
              secrets:
                description: The Secrets that are not simply current, worst first.
                items:
                  properties:
                    cause:
                      description: Why it does not rotate.
                      nullable: true
                      properties:
                        message:
                          description: What is wrong, and what to do.
                          type: string
                        reason:
                          description: The reason of its Warning, if it has one.
                          nullable: true
                          type: string
                      required:
                      - message
                      type: object
                    held:
                      description: The thumbprint of an issuer's certificate that a safe cut-over is holding back.
                      nullable: true
                      type: string
                    name:
                      description: The Secret, or a bundle's ConfigMap.
                      type: string
                    notFollowed:
                      description: The value of a pin or an approval that cannot be followed.
                      nullable: true
                      type: string
                    pin:
                      description: The version that it is pinned to.
                      nullable: true
                      type: string
                    pinnedBy:
                      description: Who pinned it, when and why.
                      nullable: true
                      properties:
                        action:
                          description: pause, rollback, approve or resume.
                          type: string
                        at:
                          description: When it was run.
                          type: string
                        by:
                          description: The user, if the API server said who that was.
                          nullable: true
                          type: string
                        inherited:
                          description: It was run with -A, and the Secret took it from the rollout record.
                          type: boolean
                        named:
                          description: The user gave the version, with --to.
                          type: boolean
                        reason:
                          description: What the user gave as --reason.
                          nullable: true
                          type: string
                        version:
                          description: The version that it pinned or approved.
                          nullable: true
                          type: string
                      required:
                      - action
                      - at
                      type: object
                    problem:
                      description: Why hosts cannot rely on what it holds.
                      nullable: true
                      properties:
                        message:
                          description: What is wrong, and what to do.
                          type: string
                        reason:
                          description: The reason of its Warning, if it has one.
                          nullable: true
                          type: string
                      required:
                      - message
                      type: object
                    rotation:
                      description: current, waiting, pinned, held or stale.
                      nullable: true
                      type: string
                    serving:
                      description: nothing, version, earlierSource, adopted, or caBundle in the entry about ca.crt.
                      type: string
                    source:
                      description: What it should be filled from.
                      nullable: true
                      type: string
                  required:
                  - name
                  - serving
                  type: object
                type: array
              version:
                description: The Key Vault version in a certificate's Secret.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: KeyVaultCABundle
        type: object
    served: true
    storage: true
    subresources:
      status: {}
