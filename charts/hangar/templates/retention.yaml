{{- $me := list . "retention" }}
{{- $retention := .Values.retention }}
{{- if or $retention.messageDays $retention.consoleDays }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  schedule: {{ quote $retention.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 21600
      template:
        metadata:
          labels:
            {{- include "hangar.podLabels" $me | nindent 12 }}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          {{- include "hangar.pod" (list . 65532) | nindent 10 }}
          containers:
            - name: sweep
              image: {{ include "hangar.image" (list . "operator") }}
              args:
                - sweep
                - --message-days={{ int $retention.messageDays }}
                - --console-days={{ int $retention.consoleDays }}
              resources: {{ toJson .Values.operator.resources }}
              {{- include "hangar.container" . | nindent 14 }}
              {{- include "hangar.mounts" . | nindent 14 }}
              env:
                {{- include "hangar.databaseTlsEnv" . | nindent 16 }}
                {{- include "hangar.databaseEnv" (list . "HANGAR_DATABASE_URL" "retention-url") | nindent 16 }}
          {{- include "hangar.volumes" . | nindent 10 }}
{{- end }}
