# Generated from machine-config/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kubeletconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: KubeletConfig
    plural: kubeletconfigs
    singular: kubeletconfig
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Settings for the kubelets of some pools, which become a generated MachineConfig.
        properties:
          spec:
            description: The kubelet's settings, and the pools that get them.
            properties:
              autoSizingReserved:
                description: >-
                  Whether each node works out kubeletConfig.systemReserved from its own memory
                  and CPUs.
                type: boolean
              kubeletConfig:
                description: Fields of Kubernetes' KubeletConfiguration.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              logLevel:
                description: The kubelet's verbosity.
                format: int32
                maximum: 10.0
                minimum: 0.0
                type: integer
              machineConfigPoolSelector:
                description: The pools, by their labels. Missing or empty, it selects none.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              tlsSecurityProfile:
                description: |-
                  The TLS that the kubelet serves: a type of Old, Intermediate, Modern or Custom, and for the
                  last, custom.ciphers and custom.minTLSVersion.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            description: What the controller last saw.
            properties:
              conditions:
                description: >-
                  Success once it is in force on every node, Waiting until then, or Failure with
                  the cause.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: KubeletConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
