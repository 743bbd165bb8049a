{{- $me := list . "operator" }}
{{- $name := printf "%s-operator" (include "hangar.name" .) }}
{{- $defaults := merge (deepCopy .Values.sandbox.defaults) (dict "image" (include "hangar.image" (list . "companion"))) }}
{{- $install := dict
  "gatewayUrl" (printf "http://%s:8080" (include "hangar.host" (list . "gateway")))
  "canaryPort" 8082
  "companionUrl" (printf "http://%s:8081" (include "hangar.host" (list . "companions")))
  "credentials" (default dict .Values.credentials)
  "defaults" $defaults
  "imagePullPolicy" .Values.image.pullPolicy
  "imagePullSecrets" (default list .Values.image.pullSecrets)
  "companionImage" (include "hangar.image" (list . "companion"))
  "capacity" .Values.sandbox.limits
  "keepDispatches" .Values.operator.keepFinishedDispatches
  "startTimeout" .Values.sandbox.startTimeout
  "isolationWaived" .Values.sandbox.runAgentsWithoutNetworkIsolation }}
{{- with trim (default "" .Values.server.publicUrl) }}{{ $_ := set $install "publicUrl" . }}{{ end }}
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
    resources: [repositories, sandboxclasses, sessions, dispatches]
    verbs: [get, list, watch]
  - apiGroups: [hangar.dev]
    resources: [repositories/status, sandboxclasses/status, sessions/status, dispatches/status]
    verbs: [update]
  # To mirror what people ask for on the web, in their names.
  - apiGroups: [hangar.dev]
    resources: [sessions, dispatches]
    verbs: [create, delete]
  - apiGroups: [hangar.dev]
    resources: [people]
    verbs: [impersonate]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # It cannot read a token back.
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
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "hangar.selector" $me | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hangar.selector" $me | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "hangar.pod" (list . 65532) | nindent 6 }}
      containers:
        - args: [run]
          ports: [{name: ops, containerPort: 9090}]
          {{- include "hangar.service" (list . "operator" "operator-url") | nindent 10 }}
            - {name: HANGAR_SANDBOX_NAMESPACE, value: {{ quote .Values.sandbox.namespace }}}
            - {name: HANGAR_INSTALL, value: {{ include "hangar.json" $install }}}
