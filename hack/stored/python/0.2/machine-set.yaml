# Rows of cloud.py's database. They run no kubelet, so their Machines stay Provisioned.
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: rows
  namespace: openshift-machine-api
spec:
  replicas: 3
  selector:
    matchLabels:
      machine.openshift.io/cluster-api-machineset: rows
  template:
    metadata:
      labels:
        machine.openshift.io/cluster-api-cluster: demo
        machine.openshift.io/cluster-api-machineset: rows
    spec:
      providerSpec:
        value:
          kind: SQLiteMachineProviderConfig
          instanceType: small
          credentialsSecret: sqlite-login
---
apiVersion: v1
kind: Secret
metadata:
  name: sqlite-login
  namespace: openshift-machine-api
stringData:
  password: correct horse battery
