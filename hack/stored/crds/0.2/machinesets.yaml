# Generated from machine-controller/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinesets.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: MachineSet
    plural: machinesets
    singular: machineset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Keeps a number of like Machines in being.
        properties:
          spec:
            description: How many Machines are wanted, and of what sort.
            properties:
              authoritativeAPI:
                description: "The API that should manage this set: MachineAPI, the default, or ClusterAPI."
                type: string
              deletePolicy:
                description: "Which Machines go first when the set shrinks: Random, the default, Newest or Oldest."
                enum:
                - Random
                - Newest
                - Oldest
                type: string
              minReadySeconds:
                description: How long a Node must have been Ready for its Machine to count as available.
                format: int32
                type: integer
              replicas:
                default: 1
                description: How many Machines to keep.
                format: int32
                type: integer
              selector:
                description: The Machines that belong to the set. It must match the template's labels.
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
              template:
                description: What new Machines are made from. An edit leaves existing ones as they are.
                properties:
                  metadata:
                    description: Labels and annotations for the Machine.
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
                  spec:
                    description: The Machine's spec.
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
                type: object
            type: object
          status:
            default:
              observedGeneration: 0
            description: What the controller last saw.
            properties:
              authoritativeAPI:
                description: The API that manages this set. Anything but MachineAPI pauses the controller.
                type: string
              availableReplicas:
                description: Those whose Node has been Ready for minReadySeconds.
                format: int32
                type: integer
              conditions:
                description: The condition `ReplicaFailure` says why Machines are failing, if any are.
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
                description: Why the set cannot act, for people.
                type: string
              errorReason:
                description: Why the set cannot act, in one word.
                type: string
              fullyLabeledReplicas:
                description: Those that have all of the template's labels.
                format: int32
                type: integer
              labelSelector:
                description: The selector as text, for the scale subresource.
                type: string
              observedGeneration:
                description: The generation of the spec that these figures describe.
                format: int64
                type: integer
              readyReplicas:
                description: Those whose Node is Ready.
                format: int32
                type: integer
              replicas:
                description: The set's Machines, not counting those being deleted.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: MachineSet
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
