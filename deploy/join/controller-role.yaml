# RBAC cannot tell one Secret or request from another; policies.yaml narrows both roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: millwright-join, namespace: kube-system}
rules:
  # Never add `patch`: a JSON patch can copy any Secret's content into its own error message.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [millwright-join-key]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: millwright-join, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: millwright-join}
subjects:
  - {kind: ServiceAccount, name: millwright-controller, namespace: openshift-machine-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: millwright-join}
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: millwright-join}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: millwright-join}
subjects:
  - {kind: ServiceAccount, name: millwright-controller, namespace: openshift-machine-api}
