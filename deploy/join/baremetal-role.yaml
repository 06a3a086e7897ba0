# metal3 reads user data from a Secret, so the bare-metal provider makes one for each Machine of a
# JoinConfig. The policy keeps it to Secrets of its own type, each owned by the Machine it is named for.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: millwright-join-baremetal}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, DELETE]}
  matchConditions:
    - name: is-the-provider
      expression: request.userInfo.username.endsWith(":actuator-baremetal")
  variables:
    - name: secret
      expression: 'request.operation == "CREATE" ? object : oldObject'
  validations:
    - expression: >-
        variables.secret.type == "millwright.dev/user-data" &&
        variables.secret.?data.orValue({}).all(key, key == "userData") &&
        variables.secret.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "Machine" &&
          variables.secret.metadata.name.startsWith("millwright-user-data-" + owner.uid + "-"))
      message: the bare-metal provider may make and delete only its own user-data Secrets
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: millwright-join-baremetal}
spec:
  policyName: millwright-join-baremetal
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: millwright-join-baremetal, namespace: openshift-machine-api}
rules:
  # Never add `patch`: a JSON patch can copy any Secret's content into its own error message.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: millwright-join-baremetal, namespace: openshift-machine-api}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: millwright-join-baremetal}
subjects:
  - {kind: ServiceAccount, name: actuator-baremetal, namespace: openshift-machine-api}
