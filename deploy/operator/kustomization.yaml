# The operator, and the roles of all that it deploys. It makes no role itself, so it can grant none.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - operator-role.yaml
  - controller-role.yaml
  - remediation-role.yaml
  - cloud-account.yaml
  - baremetal-role.yaml
  - kubemark-role.yaml
  - termination-role.yaml
  - machine-config-roles.yaml
  - deployment.yaml
