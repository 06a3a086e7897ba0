# What a health check's remediationTemplate takes. A remediator grants it with a ClusterRole of its
# own that has this label, which is the one that OpenShift looks for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: millwright-remediation}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.ext-remediation/aggregate-to-ext-remediation: "true"}
---
# Templates and requests are always in the Machines' namespace, so the rights go no further.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: millwright-remediation, namespace: openshift-machine-api}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: millwright-remediation}
subjects:
  - {kind: ServiceAccount, name: millwright-controller, namespace: openshift-machine-api}
