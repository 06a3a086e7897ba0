# The operator's settings, for the kubemark provider. Any pod may land on its hollow nodes, so this
# is for test clusters. Applying it replaces any settings that are there.
apiVersion: v1
kind: ConfigMap
metadata:
  name: millwright-operator
  namespace: openshift-machine-api
data:
  config.yaml: |
    providers:
      - name: kubemark
