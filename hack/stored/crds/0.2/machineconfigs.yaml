# Generated from machine-config/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  names:
    kind: MachineConfig
    plural: machineconfigs
    shortNames:
    - mc
    singular: machineconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: >-
        .metadata.annotations.machineconfiguration\.openshift\.io/generated-by-controller-version
      name: GeneratedByController
      type: string
    - jsonPath: .spec.config.ignition.version
      name: IgnitionVersion
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Files, units, SSH keys and operating system for the nodes of the pools that
          select it.
        properties:
          spec:
            description: A part of what is on a node.
            properties:
              baseOSExtensionsContainerImage:
                description: The container image that holds the packages of extensions and kernels.
                type: string
              config:
                description: >-
                  An Ignition config of version 2.2, or 3.0 to 3.5, with all contents in data
                  URLs.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              extensions:
                description: Sets of packages to add, such as usbguard.
                items:
                  type: string
                type: array
              fips:
                description: Whether nodes boot in FIPS mode. It cannot change on a running node.
                type: boolean
              kernelArguments:
                description: Added to the kernel's command line.
                items:
                  type: string
                type: array
              kernelType:
                description: default, realtime or 64k-pages.
                type: string
              osImageURL:
                description: The container image to boot.
                type: string
            type: object
        required:
        - spec
        title: MachineConfig
        type: object
    served: true
    storage: true
