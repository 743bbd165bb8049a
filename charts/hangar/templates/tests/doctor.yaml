apiVersion: v1
kind: Pod
metadata:
  name: {{ include "hangar.name" . }}-test
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "hangar.podLabels" (list . "test") | nindent 4 }}
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "hangar.name" . }}-operator
  {{- include "hangar.pod" (list . 65532) | nindent 2 }}
  containers:
    - name: doctor
      image: {{ include "hangar.image" (list . "operator") }}
      args: [doctor]
      resources: {{ toJson .Values.operator.resources }}
      {{- include "hangar.container" . | nindent 6 }}
      {{- include "hangar.mounts" . | nindent 6 }}
      env:
        {{- include "hangar.databaseEnv" (list . "HANGAR_DATABASE_URL" "operator-url") | nindent 8 }}
        {{- include "hangar.databaseTlsEnv" . | nindent 8 }}
        {{- include "hangar.installEnv" . | nindent 8 }}
  {{- include "hangar.installVolumes" . | nindent 2 }}
