# Generated from machine-controller/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: Machine
    plural: machines
    singular: machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/instance-type']
      name: Type
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/region']
      name: Region
      type: string
    - jsonPath: .metadata.labels['machine\.openshift\.io/zone']
      name: Zone
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodeRef.name
      name: Node
      priority: 1
      type: string
    - jsonPath: .spec.providerID
      name: ProviderID
      priority: 1
      type: string
    - jsonPath: .metadata.annotations['machine\.openshift\.io/instance-state']
      name: State
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: One server that becomes a Node of the cluster.
        properties:
          spec:
            description: The server that is wanted, and what its Node should carry.
            properties:
              authoritativeAPI:
                description: "The API that should manage this Machine: MachineAPI, the default, or ClusterAPI."
                type: string
              lifecycleHooks:
                description: Others' holds on the Machine's deletion.
                properties:
                  preDrain:
                    description: These hold back the drain, and all that follows it.
                    items:
                      description: One hold on a Machine's deletion.
                      properties:
                        name:
                          description: What it is for, such as `BackUpDisks` or `example.com/BackUpDisks`.
                          maxLength: 256
                          minLength: 3
                          type: string
                        owner:
                          description: Who removes it.
                          maxLength: 512
                          minLength: 3
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  preTerminate:
                    description: These hold back the instance's removal, once the Node is drained.
                    items:
                      description: One hold on a Machine's deletion.
                      properties:
                        name:
                          description: What it is for, such as `BackUpDisks` or `example.com/BackUpDisks`.
                          maxLength: 256
                          minLength: 3
                          type: string
                        owner:
                          description: Who removes it.
                          maxLength: 512
                          minLength: 3
                          type: string
                      required:
                      - name
                      - owner
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              metadata:
                description: Labels and annotations for the Node.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to give it.
                    type: object
                  generateName:
                    description: Has no effect.
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to give it.
                    type: object
                  name:
                    description: Has no effect.
                    type: string
                  namespace:
                    description: Has no effect.
                    type: string
                  ownerReferences:
                    description: Has no effect.
                    items:
                      properties:
                        apiVersion:
                          type: string
                        blockOwnerDeletion:
                          type: boolean
                        controller:
                          type: boolean
                        kind:
                          type: string
                        name:
                          type: string
                        uid:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - uid
                      type: object
                    type: array
                type: object
              providerID:
                description: The instance's name, as its Node has it. Set by the controller.
                type: string
              providerSpec:
                description: What to ask the cloud for.
                properties:
                  value:
                    description: The provider's own settings. Its `kind` chooses the provider.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              taints:
                description: Taints for the Node. They are added beside those that it has.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
            type: object
          status:
            default:
              conditions:
              - lastTransitionTime: "1970-01-01T00:00:00Z"
                message: No controller has reported on it yet
                reason: Pending
                status: Unknown
                type: Ready
            description: What the controller last saw.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  properties:
                    address:
                      type: string
                    type:
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              authoritativeAPI:
                description: >-
                  The API that manages this Machine. Anything but MachineAPI pauses the
                  controller.
                type: string
              conditions:
                description: The condition `Waiting` says what holds the Machine up, if anything does.
                items:
                  description: One fact about an object.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    severity:
                      description: "How much it matters that the status is not True: Error, Warning or Info."
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: What the fact is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              errorMessage:
                description: Why the Machine has failed, for people.
                type: string
              errorReason:
                description: Why the Machine has failed, in one word.
                type: string
              lastOperation:
                description: Kept for other implementations.
                properties:
                  description:
                    type: string
                  lastUpdated:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                  state:
                    type: string
                  type:
                    type: string
                type: object
              lastUpdated:
                description: When this status last changed.
                format: date-time
                type: string
              nodeRef:
                description: The Node that the instance became.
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
              phase:
                description: Provisioning, Provisioned, Running, Deleting or Failed.
                type: string
              providerStatus:
                description: The provider's own account of the instance.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
        required:
        - spec
        title: Machine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
