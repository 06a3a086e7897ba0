apiVersion: v1
kind: Namespace
metadata:
  name: openshift-machine-api
  labels:
    # The termination handler needs its node's network. Every other pod meets "restricted".
    pod-security.kubernetes.io/enforce: privileged
