apiVersion: v1
kind: ServiceAccount
metadata: {name: actuator-baremetal, namespace: openshift-machine-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: actuator-baremetal, namespace: openshift-machine-api}
rules:
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [list, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: actuator-baremetal, namespace: openshift-machine-api}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: actuator-baremetal}
subjects:
  - {kind: ServiceAccount, name: actuator-baremetal, namespace: openshift-machine-api}
