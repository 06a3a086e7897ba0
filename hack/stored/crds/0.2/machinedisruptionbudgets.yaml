# Generated from machine-controller/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinedisruptionbudgets.millwright.dev
spec:
  group: millwright.dev
  names:
    kind: MachineDisruptionBudget
    plural: machinedisruptionbudgets
    shortNames:
    - mdb
    singular: machinedisruptionbudget
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.expectedMachines
      name: Machines
      type: integer
    - jsonPath: .status.unavailableMachines
      name: Out
      type: integer
    - jsonPath: .status.disruptionsAllowed
      name: Allowed
      type: integer
    - jsonPath: .status.conditions[?(@.type=="DisruptionAllowed")].reason
      name: Reason
      type: string
    - jsonPath: .status.nextWindow
      name: Next window
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Limits how many Machines planned work may have out of service, and when it may
          begin. Planned work is rollouts, renewals for maxAge, and drains for a machine
          config. Repairs and people are not held back, but count.
        properties:
          spec:
            description: How much planned work the selected Machines can bear, and when.
            properties:
              maxUnavailable:
                description: |-
                  How many may be out of service, for any reason, once planned work has taken one more: a number,
                  or a percentage rounded down to at least 1. The default is 1, and 0 stops all planned work.
                x-kubernetes-int-or-string: true
              maxZones:
                description: >-
                  How many zones may have Machines out of service at once. The default is any
                  number.
                format: int32
                minimum: 1.0
                type: integer
              selector:
                description: >-
                  The Machines that it covers, in its own namespace. An empty selector covers
                  them all.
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
              windows:
                description: >-
                  Planned work begins only inside one of these. With none, it may begin at any
                  time.
                items:
                  description: A maintenance window.
                  properties:
                    duration:
                      description: How long it stays open, such as `4h`.
                      pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                      type: string
                    schedule:
                      description: When it opens, in cron's five fields, such as `0 2 * * SAT`.
                      maxLength: 256
                      type: string
                    timeZone:
                      description: The schedule's time zone, such as `Europe/Zurich`. The default is UTC.
                      type: string
                  required:
                  - duration
                  - schedule
                  type: object
                maxItems: 32
                type: array
            required:
            - selector
            type: object
          status:
            description: What the controller last saw.
            properties:
              conditions:
                description: >-
                  Ready says whether the spec can be used, and DisruptionAllowed whether more may
                  go now.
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
              disruptionsAllowed:
                description: How many more planned work may take out now. It is 0 outside the windows.
                format: int32
                type: integer
              disturbedZones:
                description: The zones that have Machines out of service.
                items:
                  type: string
                type: array
              expectedMachines:
                description: >-
                  How many Machines it would cover if all were there. A percentage is of this
                  number.
                format: int32
                type: integer
              nextWindow:
                description: When a window next opens.
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that these figures describe.
                format: int64
                type: integer
              outOfService:
                description: The first 50 that are out of service, and why.
                items:
                  properties:
                    name:
                      description: A Machine's name, or the set or deployment that lacks a Machine.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                  required:
                  - name
                  - reason
                  type: object
                type: array
              unavailableMachines:
                description: How many are out of service.
                format: int32
                type: integer
              windowCloses:
                description: When the open window closes, while one is open.
                format: date-time
                type: string
            type: object
        required:
        - spec
        title: MachineDisruptionBudget
        type: object
    served: true
    storage: true
    subresources:
      status: {}
