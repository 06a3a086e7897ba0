# Generated from machine-controller/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.machine.openshift.io
spec:
  group: machine.openshift.io
  names:
    kind: Cluster
    plural: clusters
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.clusterID
      name: ID
      type: string
    - jsonPath: .status.conditions[?(@.type=="InUse")].status
      name: In use
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          What providers are told about the cluster, where there is no OpenShift
          Infrastructure.
        properties:
          spec:
            description: What providers are told about the cluster.
            properties:
              apiEndpoints:
                description: Where the Kubernetes API is. The first is for people, the last for Nodes.
                items:
                  properties:
                    host:
                      description: A name or an IP address.
                      maxLength: 253
                      pattern: ^([A-Za-z0-9][-A-Za-z0-9.]*|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)$
                      type: string
                    port:
                      description: The TCP port.
                      format: int32
                      maximum: 65535.0
                      minimum: 1.0
                      type: integer
                  required:
                  - host
                  - port
                  type: object
                type: array
              clusterID:
                description: |-
                  Goes into the cluster tag of instances whose Machine has no cluster label. The default is the
                  Cluster's name.
                maxLength: 63
                pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                type: string
              clusterNetwork:
                description: The cluster's address ranges.
                properties:
                  machines:
                    description: The Machines' own addresses.
                    properties:
                      cidrBlocks:
                        description: Such as 10.0.0.0/16.
                        items:
                          format: cidr
                          type: string
                        type: array
                    type: object
                  pods:
                    description: Pods' addresses.
                    properties:
                      cidrBlocks:
                        description: Such as 10.0.0.0/16.
                        items:
                          format: cidr
                          type: string
                        type: array
                    type: object
                  serviceDomain:
                    description: The DNS domain of Services.
                    type: string
                  services:
                    description: Services' addresses.
                    properties:
                      cidrBlocks:
                        description: Such as 10.0.0.0/16.
                        items:
                          format: cidr
                          type: string
                        type: array
                    type: object
                type: object
              platforms:
                additionalProperties:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: |-
                  Settings by platform, such as aws, each with the fields that OpenShift's Infrastructure has
                  for it under status.platformStatus.
                type: object
            type: object
          status:
            description: What the controller last saw.
            properties:
              clusterID:
                description: The ID that this Cluster gives.
                type: string
              conditions:
                description: InUse says whether providers are told of this Cluster, or why not.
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
            type: object
        required:
        - spec
        title: Cluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
