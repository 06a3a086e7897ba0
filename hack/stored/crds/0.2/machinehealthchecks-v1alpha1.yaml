# Generated from machine-controller/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinehealthchecks.healthchecking.openshift.io
spec:
  group: healthchecking.openshift.io
  names:
    kind: MachineHealthCheck
    plural: machinehealthchecks
    singular: machinehealthcheck
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.maxUnhealthy
      name: MaxUnhealthy
      type: string
    - jsonPath: .status.expectedMachines
      name: ExpectedMachines
      type: integer
    - jsonPath: .status.currentHealthy
      name: CurrentHealthy
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The older form of machine.openshift.io's MachineHealthCheck.
        properties:
          spec:
            description: |-
              Which Machines to watch. With no unhealthyConditions, those of the ConfigMap
              node-unhealthy-conditions apply, or else a Node may be not Ready for five minutes.
            properties:
              maxUnhealthy:
                default: 100%
                description: |-
                  Nothing is repaired while more Machines than this are not healthy: a number, or a
                  percentage rounded down.
                pattern: ^((100|[0-9]{1,2})%|[0-9]+)$
                x-kubernetes-int-or-string: true
              nodeStartupTimeout:
                default: 10m
                description: How long a Machine may go without a Node, such as 10m. "0" sets no limit.
                pattern: ^0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
              remediationTemplate:
                description: Hands repairs to another controller, through objects made from this template.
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
              selector:
                description: >-
                  The Machines to watch, in the check's namespace. An empty selector matches them
                  all.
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
              unhealthyConditions:
                description: A Node is unhealthy once any of these has held for its timeout.
                items:
                  description: A state of a Node that must not last.
                  properties:
                    status:
                      description: "\"True\", \"False\" or \"Unknown\"."
                      minLength: 1
                      type: string
                    timeout:
                      description: How long it may last, such as 300s or 1h30m.
                      pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                      type: string
                    type:
                      description: The type of the Node's condition, such as Ready.
                      minLength: 1
                      type: string
                  type: object
                minItems: 1
                type: array
            type: object
          status:
            description: What the controller last saw.
            properties:
              conditions:
                description: |-
                  `RemediationAllowed` says whether the check may repair, and `Waiting` which Machines it
                  leaves alone, and why.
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
              currentHealthy:
                description: >-
                  Those that have a Node with no unhealthy condition, and are not being deleted
                  or repaired.
                format: int32
                minimum: 0.0
                type: integer
              expectedMachines:
                description: The Machines that the selector matches.
                format: int32
                minimum: 0.0
                type: integer
              remediationsAllowed:
                description: How many more may be unhealthy before repairs stop.
                format: int32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: MachineHealthCheck
        type: object
    served: true
    storage: true
    subresources:
      status: {}
