# Generated from machine-config/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigpools.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: MachineConfigPool
    plural: machineconfigpools
    shortNames:
    - mcp
    singular: machineconfigpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.configuration.name
      name: Config
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updated")].status
      name: Updated
      type: string
    - jsonPath: .status.conditions[?(@.type=="Updating")].status
      name: Updating
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.machineCount
      name: MachineCount
      type: number
    - jsonPath: .status.readyMachineCount
      name: ReadyMachineCount
      type: number
    - jsonPath: .status.updatedMachineCount
      name: UpdatedMachineCount
      type: number
    - jsonPath: .status.degradedMachineCount
      name: DegradedMachineCount
      type: number
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Nodes that share a configuration, which is rolled out to a few at a time.
        properties:
          spec:
            description: Which nodes get which MachineConfigs, and how fast.
            properties:
              configuration:
                description: The newest rendered config. The controller sets it.
                properties:
                  name:
                    description: The rendered MachineConfig.
                    type: string
                  source:
                    description: The MachineConfigs that it was merged from, in that order.
                    items:
                      properties:
                        apiVersion:
                          type: string
                        fieldPath:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        resourceVersion:
                          type: string
                        uid:
                          type: string
                      type: object
                    type: array
                type: object
              machineConfigSelector:
                description: The MachineConfigs to merge. Missing or empty, it selects none.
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
              maxUnavailable:
                description: |-
                  How many Nodes may be unavailable at once, for whatever reason: a number, or a percentage
                  rounded down. The default, and the least, is 1.
                x-kubernetes-int-or-string: true
              nodeSelector:
                description: The Nodes to configure. Missing or empty, it selects none.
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
              osImageStream:
                description: Not supported, and reported if set.
                properties:
                  name:
                    description: The object's name.
                    type: string
                required:
                - name
                type: object
              paused:
                description: No further Node starts an update. Those under way finish.
                type: boolean
              pinnedImageSets:
                description: Not supported, and reported if set.
                items:
                  properties:
                    name:
                      description: The object's name.
                      type: string
                  required:
                  - name
                  type: object
                type: array
            type: object
          status:
            description: What the controller last saw.
            properties:
              conditions:
                description: Degraded and Waiting say what is wrong, and the way out.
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
              configuration:
                description: The last config that every Node had.
                properties:
                  name:
                    description: The rendered MachineConfig.
                    type: string
                  source:
                    description: The MachineConfigs that it was merged from, in that order.
                    items:
                      properties:
                        apiVersion:
                          type: string
                        fieldPath:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        resourceVersion:
                          type: string
                        uid:
                          type: string
                      type: object
                    type: array
                type: object
              degradedMachineCount:
                description: Those that have failed, drifted, or cannot take the config.
                format: int32
                type: integer
              machineCount:
                description: The pool's Nodes.
                format: int32
                type: integer
              observedGeneration:
                description: The generation of the spec that this describes.
                format: int64
                type: integer
              readyMachineCount:
                description: Those that have it and are in service.
                format: int32
                type: integer
              unavailableMachineCount:
                description: Those that are updating, cordoned, being repaired or not Ready.
                format: int32
                type: integer
              updatedMachineCount:
                description: Those that have the newest config.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: MachineConfigPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
