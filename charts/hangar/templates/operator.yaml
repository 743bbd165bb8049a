{{- $me := list . "operator" }}
{{- $name := printf "%s-operator" (include "hangar.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ quote .Values.sandbox.namespace }}}
rules:
  - apiGroups: [hangar.dev]
    resources: [repositories, sandboxclasses, sessions, dispatches, schedules]
    verbs: [get, list, watch]
  - apiGroups: [hangar.dev]
    resources: [repositories/status, sandboxclasses/status, sessions/status, dispatches/status, schedules/status]
    verbs: [update]
  # The next two rules let the operator create resources that mirror web requests, in the requester's name.
  - apiGroups: [hangar.dev]
    resources: [sessions, dispatches]
    verbs: [create, delete]
  - apiGroups: [hangar.dev]
    resources: [people]
    verbs: [impersonate]
  # The operator keeps a Repository for each one that an admin adds on the web.
  - apiGroups: [hangar.dev]
    resources: [repositories]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # The operator creates the sandboxes' token Secrets, but cannot read them back.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: {{ quote .Values.sandbox.namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
{{ include "hangar.deployment" $me }}
      serviceAccountName: {{ $name }}
      containers:
        - args: [run]
          ports: [{name: ops, containerPort: 9090}]
          {{- include "hangar.service" (list . "operator" "operator-url") | nindent 10 }}
            {{- include "hangar.installEnv" . | nindent 12 }}
      {{- include "hangar.installVolumes" . | nindent 6 }}
