apiVersion: v1
kind: ServiceAccount
metadata: {name: millwright-termination-handler, namespace: openshift-machine-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: millwright-termination-handler}
rules:
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: millwright-termination-handler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: millwright-termination-handler}
subjects:
  - {kind: ServiceAccount, name: millwright-termination-handler, namespace: openshift-machine-api}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: millwright-termination-handler, namespace: openshift-machine-api}
rules:
  # OpenShift's leave to use the node's network.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork-v2]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: millwright-termination-handler, namespace: openshift-machine-api}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: millwright-termination-handler}
subjects:
  - {kind: ServiceAccount, name: millwright-termination-handler, namespace: openshift-machine-api}
---
# Its token lies on every spot instance. Without this, one of them could have all the others replaced.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: millwright-termination-handler}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: is-the-handler
      expression: request.userInfo.username.endsWith(":millwright-termination-handler")
  validations:
    - expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [object.metadata.name]
      message: the termination handler may mark only the Node that it runs on
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: millwright-termination-handler}
spec:
  policyName: millwright-termination-handler
  validationActions: [Deny]
