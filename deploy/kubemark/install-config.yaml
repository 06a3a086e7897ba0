# Tells the operator to deploy the kubemark provider. Any pod may land on its hollow nodes, so this
# is for test clusters.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-config-v1
  namespace: kube-system
data:
  install-config: |
    platform:
      kubemark: {}
