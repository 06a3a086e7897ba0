# Generated from machine-controller/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: joinconfigs.millwright.dev
spec:
  group: millwright.dev
  names:
    kind: JoinConfig
    plural: joinconfigs
    singular: joinconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.endpoint
      name: Endpoint
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Stands for the user-data Secret of the same name. Each Machine that names that
          Secret gets user data that joins it to the cluster, with a bootstrap token of its
          own.
        properties:
          spec:
            description: How a Machine's instance becomes a Node.
            properties:
              caBundle:
                description: |-
                  The PEM certificates with which Nodes verify the API server. The default is those in the
                  ConfigMap kube-public/cluster-info.
                maxLength: 32768
                type: string
              endpoint:
                description: |-
                  Where Nodes reach the API server, as HOST:PORT. The default is the server in the ConfigMap
                  kube-public/cluster-info.
                maxLength: 300
                type: string
              format:
                description: "What reads the user data in the image: CloudInit, the default, or Ignition."
                enum:
                - CloudInit
                - Ignition
                type: string
              joinTimeout:
                description: >-
                  How long a bootstrap token is renewed for, once its instance runs. The default
                  is 1h.
                pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
              kubeadm:
                description: Settings for `kubeadm join`, which is the method unless there is a template.
                properties:
                  criSocket:
                    description: The container runtime's socket, where the image has more than one.
                    maxLength: 256
                    type: string
                  ignorePreflightErrors:
                    description: kubeadm's preflight checks that may fail, such as Swap.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  kubeletExtraArgs:
                    additionalProperties:
                      type: string
                    description: "The kubelet's flags, without their dashes, such as `cloud-provider: external`."
                    maxProperties: 64
                    type: object
                type: object
              template:
                description: |-
                  User data of your own that joins the Node, in place of kubeadm. It may hold the placeholders
                  {{token}}, {{nodeName}}, {{taints}}, {{endpoint}}, {{caBundleBase64}} and {{caCertHash}}.
                maxLength: 65536
                type: string
              tokenLifetime:
                description: >-
                  How long a bootstrap token stays valid if the controller stops renewing it. The
                  default is 15m.
                pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
            type: object
          status:
            default:
              observedGeneration: 0
            description: What the controller last saw.
            properties:
              conditions:
                description: Ready says whether Machines can be made with this JoinConfig, or why not.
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
              endpoint:
                description: Where new Nodes are sent.
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: JoinConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
