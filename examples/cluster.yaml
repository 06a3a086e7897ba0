# On plain Kubernetes, what OpenShift keeps in its Infrastructure. See docs/cluster.md.
apiVersion: machine.openshift.io/v1beta1
kind: Cluster
metadata:
  name: main
  namespace: openshift-machine-api
spec:
  clusterID: prod-x7
  clusterNetwork:
    machines: {cidrBlocks: [10.0.0.0/16]}
    pods: {cidrBlocks: [10.128.0.0/14]}
    services: {cidrBlocks: [172.30.0.0/16]}
    serviceDomain: cluster.local
  apiEndpoints:
    - {host: api.example.com, port: 6443}
  platforms:
    aws:
      region: eu-west-1
      resourceTags:
        - {key: team, value: platform}
