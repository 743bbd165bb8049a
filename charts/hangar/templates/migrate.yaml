{{- /* This Job is not a Helm hook. A pre-install hook would run before the bundled database exists, and with --wait a
post-install hook would wait for the services, which need the migration first.
A Job is immutable, so its name includes a hash of the revision, the chart's version and the values. */ -}}
{{- $run := list .Release.Revision .Chart.Version .Values | toJson | sha256sum | trunc 8 }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "hangar.name" . }}-migrate-{{ $run }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "hangar.selector" (list . "migrate") | nindent 4 }}
  annotations:
    # Argo CD has no release revisions, so reverting to earlier values gives this Job an earlier name. These options
    # make Argo CD run the Job again instead of treating it as done.
    argocd.argoproj.io/sync-options: Force=true,Replace=true
spec:
  template:
    metadata:
      labels:
        {{- include "hangar.podLabels" (list . "migrate") | nindent 8 }}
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
