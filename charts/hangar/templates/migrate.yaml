{{- /* No hook: under --wait, one would run before the bundled database or after the services that need it.
A Job cannot change, so its name follows what it runs. */ -}}
{{- $run := list .Release.Revision .Chart.Version .Values | toJson | sha256sum | trunc 8 }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "hangar.name" . }}-migrate-{{ $run }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "hangar.selector" (list . "migrate") | nindent 4 }}
  annotations:
    # Argo CD knows no revisions. Without this, values that are changed back would find their Job done.
    argocd.argoproj.io/sync-options: Force=true,Replace=true
spec:
  template:
    metadata:
      labels:
        {{- include "hangar.selector" (list . "migrate") | nindent 8 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "hangar.pod" (list . 65532) | nindent 6 }}
      containers:
        - name: migrate
          image: {{ include "hangar.image" (list . "operator") }}
          args: [migrate]
          resources: {{ toJson .Values.operator.resources }}
          {{- include "hangar.container" . | nindent 10 }}
          {{- include "hangar.mounts" . | nindent 10 }}
          env:
            {{- include "hangar.databaseTlsEnv" . | nindent 12 }}
            - {name: HANGAR_ROSTER, value: {{ include "hangar.json" .Values.roster }}}
            {{- include "hangar.databaseEnv" (list . "HANGAR_MIGRATE_URL" "migrate-url") | nindent 12 }}
            {{- range list "app" "gateway" "operator" "retention" }}
            {{- include "hangar.databaseEnv" (list $ (printf "HANGAR_%s_DATABASE_URL" (upper .)) (printf "%s-url" .)) | nindent 12 }}
            {{- end }}
      {{- include "hangar.volumes" . | nindent 6 }}
