# A pool whose Nodes get all that workers get, and their own configs on top.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: infra
spec:
  machineConfigSelector:
    matchExpressions:
      - key: machineconfiguration.openshift.io/role
        operator: In
        values: [infra, worker]
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/infra: ""
