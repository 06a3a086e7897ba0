# Hollow workers that are replaced, one at a time, whenever the template is edited.
apiVersion: machine.openshift.io/v1beta1
kind: MachineDeployment
metadata:
  name: web
  namespace: openshift-machine-api
  annotations:
    kubernetes.io/change-cause: four cores
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  # How long a new Node must stay Ready before an old one may go.
  minReadySeconds: 2
  selector:
    matchLabels:
      machine.openshift.io/cluster-api-cluster: demo
      pool: web
  template:
    metadata:
      labels:
        machine.openshift.io/cluster-api-cluster: demo
        pool: web
    spec:
      metadata:
        labels:
          node-role.kubernetes.io/worker: ""
      providerSpec:
        value:
          apiVersion: kubemarkproviderconfig.k8s.io/v1alpha1
          kind: KubemarkMachineProviderConfig
          numCores: 4
