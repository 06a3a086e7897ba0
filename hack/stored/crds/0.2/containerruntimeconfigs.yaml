# Generated from machine-config/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: containerruntimeconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: ContainerRuntimeConfig
    plural: containerruntimeconfigs
    shortNames:
    - ctrcfg
    singular: containerruntimeconfig
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Settings for CRI-O on the nodes of some pools, which become a generated
          MachineConfig.
        properties:
          spec:
            description: CRI-O's settings, and the pools that get them.
            properties:
              containerRuntimeConfig:
                description: The settings. They have no effect under containerd.
                properties:
                  defaultRuntime:
                    description: crun or runc.
                    type: string
                  logLevel:
                    description: fatal, panic, error, warn, info, debug or trace.
                    type: string
                  logSizeMax:
                    description: "The most that a container's log may hold: more than 8Ki, or negative for no limit."
                    x-kubernetes-int-or-string: true
                  overlaySize:
                    description: >-
                      The most that a container may write, such as 10G. It needs XFS with project
                      quotas.
                    x-kubernetes-int-or-string: true
                  pidsLimit:
                    description: "The most processes that a container may have: at least 20."
                    format: int64
                    type: integer
                type: object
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
        title: ContainerRuntimeConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
