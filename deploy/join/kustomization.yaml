# What JoinConfigs need, and `kubectl apply -k deploy/` leaves out: the controller's right to write
# bootstrap tokens and to approve kubelets' certificates. docs/trust.md says what that allows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions: {order: fifo}
resources:
  # First, so that no right is ever held without its limits.
  - policies.yaml
  - controller-role.yaml
  - token-role.yaml
  - baremetal-role.yaml
