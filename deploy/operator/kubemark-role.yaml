# The provider plays the kubelet of its hollow nodes. Leave this file out where it will never run.
apiVersion: v1
kind: ServiceAccount
metadata: {name: actuator-kubemark, namespace: openshift-machine-api}
---
apiVersion: v1
kind: Namespace
metadata: {name: kubemark-actuator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: actuator-kubemark, namespace: kubemark-actuator}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: actuator-kubemark, namespace: kubemark-actuator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: actuator-kubemark}
subjects:
  - {kind: ServiceAccount, name: actuator-kubemark, namespace: openshift-machine-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: actuator-kubemark, namespace: kube-node-lease}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: actuator-kubemark, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: actuator-kubemark}
subjects:
  - {kind: ServiceAccount, name: actuator-kubemark, namespace: openshift-machine-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: actuator-kubemark}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kubemark-actuator]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: actuator-kubemark}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: actuator-kubemark}
subjects:
  - {kind: ServiceAccount, name: actuator-kubemark, namespace: openshift-machine-api}
