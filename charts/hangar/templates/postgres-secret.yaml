{{- /* A Job creates the bundled database's Secret once. The Secret is not part of the release, so it survives an
uninstall, as the database's volume does. */ -}}
{{- if not .Values.database.existingSecret }}
{{- $me := list . "create-secret" }}
{{- $name := printf "%s-create-secret" (include "hangar.name" .) }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $early := merge (dict "helm.sh/hook-weight" "-1") $hook | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
  annotations: {{ $early }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
  annotations: {{ $early }}
rules: [{apiGroups: [""], resources: [secrets], verbs: [create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
  annotations: {{ $early }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
  annotations: {{ toJson $hook }}
spec:
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "hangar.pod" (list . 65532) | nindent 6 }}
      containers:
        - name: create-secret
          image: {{ include "hangar.image" (list . "operator") }}
          args:
            - create-secret
            - --name={{ include "hangar.databaseSecret" . }}
            - --host={{ include "hangar.host" (list . "postgres") }}
          resources: {{ toJson .Values.operator.resources }}
          {{- include "hangar.container" . | nindent 10 }}
{{- end }}
