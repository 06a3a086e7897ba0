# Replaces the workers of machine-set.yaml that fail, never join, or whose Nodes are unwell.
apiVersion: machine.openshift.io/v1beta1
kind: MachineHealthCheck
metadata:
  name: workers
  namespace: openshift-machine-api
spec:
  selector:
    matchLabels:
      machine.openshift.io/cluster-api-machineset: workers
  unhealthyConditions:
    - {type: Ready, status: "False", timeout: 5m}
    - {type: Ready, status: Unknown, timeout: 5m}
    # As node-problem-detector reports it.
    - {type: KernelDeadlock, status: "True", timeout: 10s}
  maxUnhealthy: 40%
  nodeStartupTimeout: 10m
