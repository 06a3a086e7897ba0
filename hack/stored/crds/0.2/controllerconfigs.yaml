# Generated from machine-config/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: controllerconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: ControllerConfig
    plural: controllerconfigs
    singular: controllerconfig
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          What every node needs to join the cluster. The one named
          machine-config-controller counts.
        properties:
          spec:
            description: >-
              What the base configs are made from. OpenShift's further fields are kept, and
              not read.
            properties:
              additionalTrustBundle:
                description: "More CAs for the node to trust: PEM, in base64."
                type: string
              baseOSContainerImage:
                description: The container image to boot.
                type: string
              baseOSExtensionsContainerImage:
                description: The container image that holds the packages of extensions and kernels.
                type: string
              cloudProviderCAData:
                description: "The CAs of the cloud's API: PEM, in base64."
                type: string
              cloudProviderConfig:
                description: The text of /etc/kubernetes/cloud.conf.
                type: string
              clusterDNSIP:
                description: The address of the cluster's DNS Service.
                type: string
              imageRegistryBundleData:
                description: The CAs of the cluster's own image registry.
                items:
                  properties:
                    data:
                      description: PEM, in base64.
                      type: string
                    file:
                      default: ""
                      description: The registry's host. Two dots stand for the colon before a port.
                      type: string
                  type: object
                type: array
              imageRegistryBundleUserData:
                description: The CAs of other image registries.
                items:
                  properties:
                    data:
                      description: PEM, in base64.
                      type: string
                    file:
                      default: ""
                      description: The registry's host. Two dots stand for the colon before a port.
                      type: string
                  type: object
                type: array
              infra:
                description: |-
                  OpenShift's Infrastructure. Its status.platformStatus.type says whether the cluster has a
                  cloud controller manager, and its status.apiServerInternalURI where nodes reach the API server.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              kubeAPIServerServingCAData:
                description: "The CAs of those who may call a kubelet: PEM, in base64."
                type: string
              osImageURL:
                description: The same, where baseOSContainerImage is not set.
                type: string
              proxy:
                description: For the kubelet and the container runtime.
                properties:
                  httpProxy:
                    description: The proxy's URL, for HTTP.
                    type: string
                  httpsProxy:
                    description: The proxy's URL, for HTTPS.
                    type: string
                  noProxy:
                    description: Hosts and ranges to reach directly, with commas between.
                    type: string
                type: object
              pullSecret:
                description: The Secret whose .dockerconfigjson nodes pull images with.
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
              rootCAData:
                description: "The cluster's root CA: PEM, in base64."
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: ControllerConfig
        type: object
    served: true
    storage: true
