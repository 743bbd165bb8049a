apiVersion: v1
kind: Pod
metadata:
  {{- include "hangar.metadata" (list . "test") | nindent 2 }}
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "hangar.name" . }}-operator
  {{- include "hangar.pod" (list . 65532) | nindent 2 }}
  containers:
    - name: isolation
      image: {{ include "hangar.image" (list . "operator") }}
      args: [check-isolation]
      resources: {{ toJson .Values.operator.resources }}
      {{- include "hangar.container" . | nindent 6 }}
      {{- include "hangar.mounts" . | nindent 6 }}
      env:
        {{- include "hangar.installEnv" . | nindent 8 }}
  {{- include "hangar.installVolumes" . | nindent 2 }}
