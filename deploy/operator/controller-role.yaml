apiVersion: v1
kind: ServiceAccount
metadata: {name: millwright-controller, namespace: openshift-machine-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: millwright-controller, namespace: openshift-machine-api}
rules:
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [machine.openshift.io]
    resources: [machinesets]
    verbs: [get, list, watch, patch]
  - apiGroups: [machine.openshift.io]
    resources: [machines/status, machinesets/status]
    verbs: [patch]
  # What blockOwnerDeletion on a set's Machines takes.
  - apiGroups: [machine.openshift.io]
    resources: [machinesets/finalizers]
    verbs: [update]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddressclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ipam.cluster.x-k8s.io]
    resources: [ipaddresses]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [millwright-cluster-context]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: millwright-controller, namespace: openshift-machine-api}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: millwright-controller}
subjects:
  - {kind: ServiceAccount, name: millwright-controller, namespace: openshift-machine-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: millwright-controller}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [config.openshift.io]
    resources: [infrastructures]
    resourceNames: [cluster]
    verbs: [list, watch]
  # Its namespace, openshift-config-managed, exists only on OpenShift, so no Role can be put there.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-cloud-config]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: millwright-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: millwright-controller}
subjects:
  - {kind: ServiceAccount, name: millwright-controller, namespace: openshift-machine-api}
