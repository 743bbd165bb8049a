{{- $name := include "hangar.name" . }}
{{- $users := .Values.kubernetesUsers }}
{{- $namespace := .Values.sandbox.namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}-user, namespace: {{ quote $namespace }}}
rules:
  - apiGroups: [hangar.dev]
    resources: [sessions, dispatches, schedules]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [hangar.dev]
    resources: [repositories, sandboxclasses]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [get, list, watch]
{{- with $users.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}-user, namespace: {{ quote $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-user}
subjects: {{ toJson . }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $namespace }}.person.hangar.dev}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # Checking CREATE is enough, because spec.person and spec.request are immutable.
      - {apiGroups: [hangar.dev], apiVersions: ["*"], operations: [CREATE], resources: [sessions, dispatches]}
      # A Schedule's spec can change, and whoever changes it speaks in its person's name.
      - {apiGroups: [hangar.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [schedules]}
  matchConditions:
    - name: spec-is-new
      expression: oldObject == null || object.spec != oldObject.spec
  variables:
    - name: user
      expression: request.userInfo.username
    - name: prefix
      expression: {{ toJson (default "" $users.namePrefix) | quote }}
    - name: people
      expression: {{ printf "dyn(%s)" (toJson (default dict $users.people)) | quote }}
    - name: self
      expression: >-
        (variables.user in variables.people ? string(variables.people[variables.user])
          : variables.user.startsWith(variables.prefix) ? variables.user.substring(size(variables.prefix))
          : '').trim().lowerAscii()
    - name: named
      expression: "has(object.spec.person) && dyn(object.spec.person) != null ? object.spec.person.trim().lowerAscii() : ''"
    - name: previous
      expression: >-
        oldObject != null && has(oldObject.spec.person) && dyn(oldObject.spec.person) != null
          ? oldObject.spec.person.trim().lowerAscii() : ''
  validations:
    - expression: >-
        !has(dyn(object.spec).request)
          || variables.user == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}-operator'
      reason: Forbidden
      message: only the operator may set spec.request
    - expression: >-
        variables.named == '' || variables.named == variables.self
          || authorizer.group('hangar.dev').resource('people').namespace(request.namespace)
            .name(variables.named).check('impersonate').allowed()
      reason: Forbidden
      message: spec.person must be yourself, unless RBAC lets you impersonate people.hangar.dev
      messageExpression: >-
        'the user ' + variables.user + ' may not name ' + variables.named + ' in spec.person: that takes the verb '
          + 'impersonate on people.hangar.dev, or an entry in the chart\'s kubernetesUsers.people'
    - expression: >-
        variables.previous == '' || variables.previous == variables.self
          || authorizer.group('hangar.dev').resource('people').namespace(request.namespace)
            .name(variables.previous).check('impersonate').allowed()
      reason: Forbidden
      message: only its person may change a Schedule, unless RBAC lets you impersonate people.hangar.dev
      messageExpression: >-
        'the user ' + variables.user + ' may not change a Schedule of ' + variables.previous
          + ': that takes the verb impersonate on people.hangar.dev'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $namespace }}.person.hangar.dev}
spec:
  policyName: {{ $namespace }}.person.hangar.dev
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote $namespace }}}
