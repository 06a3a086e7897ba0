# In kube-system the controller may write its key, once, and its own bootstrap tokens.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: millwright-join-tokens}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username.endsWith(":millwright-controller")
  variables:
    - name: makesKey
      expression: >-
        request.operation == "CREATE" && object.metadata.name == "millwright-join-key" && object.type == "Opaque"
    # A policy sees a Secret's values in base64. The group is system:bootstrappers:millwright.
    - name: isOwnToken
      expression: >-
        [object, oldObject].all(secret, secret == null || (
          secret.type == "bootstrap.kubernetes.io/token" &&
          secret.metadata.name.startsWith("bootstrap-token-") &&
          secret.?data[?"auth-extra-groups"].orValue("") == "c3lzdGVtOmJvb3RzdHJhcHBlcnM6bWlsbHdyaWdodA==" &&
          secret.data[?"expiration"].orValue("") != ""))
  validations:
    - expression: variables.makesKey || variables.isOwnToken
      message: the controller may write only bootstrap tokens that expire and are in the group system:bootstrappers:millwright
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: millwright-join-tokens}
spec:
  policyName: millwright-join-tokens
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: millwright-join-certificates}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: [v1]
        resources: [certificatesigningrequests/approval]
        operations: [UPDATE]
  variables:
    - name: byController
      expression: request.userInfo.username.endsWith(":millwright-controller")
    - name: byControllerManager
      expression: >-
        request.userInfo.username in
          ["system:kube-controller-manager", "system:serviceaccount:kube-system:certificate-controller"]
    - name: fromOwnToken
      expression: '"system:bootstrappers:millwright" in object.spec.?groups.orValue([])'
  validations:
    - expression: >-
        !variables.byController || (object.spec.signerName == "kubernetes.io/kubelet-serving"
          ? object.spec.username.startsWith("system:node:") : variables.fromOwnToken)
      message: the controller may approve only its own tokens' client certificates, and Nodes' serving certificates
    - expression: >-
        !variables.byController || object.status.?conditions.orValue([]).all(it, it.type == "Approved")
      message: the controller may deny no request
    # Some clusters have the controller manager approve every bootstrap token's requests, whatever
    # Node they name. A Machine's token would then be good for any Node.
    - expression: "!(variables.byControllerManager && variables.fromOwnToken)"
      message: requests from Millwright's bootstrap tokens are checked against their Machines, by its controller
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: millwright-join-certificates}
spec:
  policyName: millwright-join-certificates
  validationActions: [Deny]
