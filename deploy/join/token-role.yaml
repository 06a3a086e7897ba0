# What a Machine's bootstrap token may do: what `kubeadm join` needs. Unlike kubeadm's own tokens,
# it is not bound to the role whose requests the controller manager approves unseen.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: millwright-bootstrapper}
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get, list, watch]
  # kubeadm checks that no Ready Node has its name.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: millwright-bootstrapper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: millwright-bootstrapper}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:millwright"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: millwright-bootstrapper, namespace: kube-system}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kubelet-config, kube-proxy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: millwright-bootstrapper, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: millwright-bootstrapper}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:millwright"}
