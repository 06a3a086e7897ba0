apiVersion: v1
kind: Namespace
metadata:
  name: openshift-machine-api
  labels:
    # The DaemonSets need their nodes' networks, and the config daemon root. Every other pod meets "restricted".
    pod-security.kubernetes.io/enforce: privileged
