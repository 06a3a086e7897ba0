# This folder is a Helm chart as well as a kustomization. docs/helm.md says how to use it.
apiVersion: v2
name: millwright
description: Runs the machines under a Kubernetes cluster
version: 0.2.0
appVersion: 0.2.0
# The suffix lets in versions such as v1.33.2-eks-1.
kubeVersion: ">=1.30.0-0"
