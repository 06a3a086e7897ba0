# Machines whose providerSpec names the Secret worker-user-data join the kubeadm cluster.
# It needs `kubectl apply -k deploy/join`.
apiVersion: millwright.dev/v1
kind: JoinConfig
metadata:
  name: worker-user-data
  namespace: openshift-machine-api
spec: {}
