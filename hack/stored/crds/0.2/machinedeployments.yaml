# Generated from machine-controller/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinedeployments.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: MachineDeployment
    plural: machinedeployments
    singular: machinedeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Waiting")].reason
      name: Waiting
      type: string
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps a number of like Machines in being, and replaces them when their template
          changes.
        properties:
          spec:
            description: >-
              How many Machines are wanted, of what sort, and how to get there from another
              sort.
            properties:
              deletePolicy:
                description: "Which Machines go first, in a rollout or a scale-down: Random, the default, Newest or Oldest."
                enum:
                - Random
                - Newest
                - Oldest
                type: string
              drainTimeout:
                description: |-
                  How long the drain of one of its Machines may take, such as `10m`. The default, like `0s`, is no
                  limit. An edit reaches the existing Machines, and replaces none.
                pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
              maxAge:
                description: |-
                  Replaces each Machine before it is this old, such as `720h`, as a rolling update would. Each falls
                  due at its own time in the last fifth. The default is never.
                pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
              minReadySeconds:
                description: How long a Node must have been Ready for its Machine to count as available.
                format: int32
                type: integer
              paused:
                description: Holds a rollout where it is. Scaling goes on.
                type: boolean
              progressDeadlineSeconds:
                description: >-
                  How long a rollout may make no progress before it is called stuck. The default
                  is 1800.
                format: int32
                type: integer
              replicas:
                default: 1
                description: How many Machines to keep.
                format: int32
                type: integer
              revisionHistoryLimit:
                description: How many emptied sets to keep for undoing. The default is 10.
                format: int32
                type: integer
              selector:
                description: >-
                  The sets and Machines that belong to the deployment. It must match the
                  template's labels.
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
              strategy:
                description: How old Machines give way to new ones.
                properties:
                  rollingUpdate:
                    description: The limits of a rolling update.
                    properties:
                      maxSurge:
                        description: |-
                          How many Machines there may be beyond replicas, counting those being deleted: a number, or a
                          percentage rounded up. The default is 1.
                        x-kubernetes-int-or-string: true
                      maxUnavailable:
                        description: |-
                          How many of replicas may be unavailable: a number, or a percentage rounded down. The default
                          is 0.
                        x-kubernetes-int-or-string: true
                    type: object
                  type:
                    description: RollingUpdate, the default, or OnDelete.
                    enum:
                    - RollingUpdate
                    - OnDelete
                    type: string
                type: object
              template:
                description: |-
                  What Machines are made from. An edit starts a rollout, unless it is only of the drain timeout, or of
                  Node labels and taints that are propagated.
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
              availableReplicas:
                description: Those whose Node has been Ready for minReadySeconds.
                format: int32
                type: integer
              conditions:
                description: >-
                  Ready, Available, Progressing and UpToDate; Waiting and Stalled while it is
                  held up or stuck.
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
              labelSelector:
                description: The selector as text, for the scale subresource.
                type: string
              observedGeneration:
                description: The generation of the spec that these figures describe.
                format: int64
                type: integer
              progress:
                description: The furthest that the rollout has come, while its deadline runs.
                properties:
                  stepsLeft:
                    description: The Machines that had yet to go, and those that had yet to become available.
                    format: int32
                    type: integer
                  time:
                    description: When it came that far. The deadline runs from here.
                    format: date-time
                    type: string
                required:
                - stepsLeft
                - time
                type: object
              readyReplicas:
                description: Those whose Node is Ready.
                format: int32
                type: integer
              replicas:
                description: The deployment's Machines, not counting those being deleted.
                format: int32
                type: integer
              revision:
                description: The revision of the set that has the present template.
                format: int64
                type: integer
              unavailableReplicas:
                description: How many more would have to be available for all to be.
                format: int32
                type: integer
              updatedReplicas:
                description: Those that have all that the present template asks for.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: MachineDeployment
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
