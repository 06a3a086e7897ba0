# Millwright on plain Kubernetes. On OpenShift, follow docs/migrating.md instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crds/clusters.yaml
  - crds/machinedeployments.yaml
  - crds/machinehealthchecks.yaml
  - crds/machinehealthchecks-v1alpha1.yaml
  - crds/machines.yaml
  - crds/machinesets.yaml
  - images.yaml
  - operator
