# Generated from machine-config/api by `UPDATE=1 hack/test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigurations.operator.openshift.io
spec:
  group: operator.openshift.io
  names:
    kind: MachineConfiguration
    plural: machineconfigurations
    singular: machineconfiguration
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Which changes to a node need less than a reboot. The one named cluster counts.
        properties:
          spec:
            description: >-
              How changes reach a running node. OpenShift's further fields are kept, and not
              read.
            properties:
              nodeDisruptionPolicy:
                description: A change that no rule covers drains and reboots the node.
                properties:
                  files:
                    description: Rules for files. The longest path that matches counts.
                    items:
                      properties:
                        actions:
                          description: What a change needs, in order.
                          items:
                            properties:
                              reload:
                                description: The unit to reload.
                                properties:
                                  serviceName:
                                    description: Such as chronyd.service.
                                    type: string
                                required:
                                - serviceName
                                type: object
                              restart:
                                description: The unit to restart.
                                properties:
                                  serviceName:
                                    description: Such as chronyd.service.
                                    type: string
                                required:
                                - serviceName
                                type: object
                              type:
                                description: What to do.
                                enum:
                                - None
                                - DaemonReload
                                - Reload
                                - Restart
                                - Drain
                                - Reboot
                                type: string
                            required:
                            - type
                            type: object
                            x-kubernetes-validations:
                            - message: reload goes with the type Reload
                              rule: has(self.reload) == (self.type == 'Reload')
                            - message: restart goes with the type Restart
                              rule: has(self.restart) == (self.type == 'Restart')
                          maxItems: 10
                          type: array
                        path:
                          description: A file, or a folder and all that is in it.
                          type: string
                      required:
                      - actions
                      - path
                      type: object
                    maxItems: 50
                    type: array
                  sshkey:
                    description: The rule for SSH keys. The default is None.
                    properties:
                      actions:
                        description: What a change needs, in order.
                        items:
                          properties:
                            reload:
                              description: The unit to reload.
                              properties:
                                serviceName:
                                  description: Such as chronyd.service.
                                  type: string
                              required:
                              - serviceName
                              type: object
                            restart:
                              description: The unit to restart.
                              properties:
                                serviceName:
                                  description: Such as chronyd.service.
                                  type: string
                              required:
                              - serviceName
                              type: object
                            type:
                              description: What to do.
                              enum:
                              - None
                              - DaemonReload
                              - Reload
                              - Restart
                              - Drain
                              - Reboot
                              type: string
                          required:
                          - type
                          type: object
                          x-kubernetes-validations:
                          - message: reload goes with the type Reload
                            rule: has(self.reload) == (self.type == 'Reload')
                          - message: restart goes with the type Restart
                            rule: has(self.restart) == (self.type == 'Restart')
                        maxItems: 10
                        type: array
                    type: object
                  units:
                    description: Rules for units, with their drop-ins.
                    items:
                      properties:
                        actions:
                          description: What a change needs, in order.
                          items:
                            properties:
                              reload:
                                description: The unit to reload.
                                properties:
                                  serviceName:
                                    description: Such as chronyd.service.
                                    type: string
                                required:
                                - serviceName
                                type: object
                              restart:
                                description: The unit to restart.
                                properties:
                                  serviceName:
                                    description: Such as chronyd.service.
                                    type: string
                                required:
                                - serviceName
                                type: object
                              type:
                                description: What to do.
                                enum:
                                - None
                                - DaemonReload
                                - Reload
                                - Restart
                                - Drain
                                - Reboot
                                type: string
                            required:
                            - type
                            type: object
                            x-kubernetes-validations:
                            - message: reload goes with the type Reload
                              rule: has(self.reload) == (self.type == 'Reload')
                            - message: restart goes with the type Restart
                              rule: has(self.restart) == (self.type == 'Restart')
                          maxItems: 10
                          type: array
                        name:
                          description: Such as chronyd.service.
                          type: string
                      required:
                      - actions
                      - name
                      type: object
                    maxItems: 50
                    type: array
                type: object
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: MachineConfiguration
        type: object
    served: true
    storage: true
