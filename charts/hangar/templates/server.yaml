{{- $me := list . "server" }}
{{- $oidc := .Values.server.oidc }}
{{- $rates := .Values.server.rateLimits }}
{{- $slack := default dict .Values.slack }}
{{- $publicUrl := trim (default "" .Values.server.publicUrl) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  type: {{ .Values.server.service.type }}
  selector:
    {{- include "hangar.selector" $me | nindent 4 }}
  ports:
    - name: web
      port: 8080
      {{- with .Values.server.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
---
# The companion port has its own Service, so that exposing the web Service does not also expose this port.
apiVersion: v1
kind: Service
metadata:
  {{- include "hangar.metadata" (list . "companions") | nindent 2 }}
spec:
  selector:
    {{- include "hangar.selector" $me | nindent 4 }}
  ports: [{name: companions, port: 8081}]
---
{{ include "hangar.deployment" $me }}
      automountServiceAccountToken: false
      containers:
        - ports:
            - {name: web, containerPort: 8080}
            - {name: companions, containerPort: 8081}
            - {name: ops, containerPort: 9090}
          {{- include "hangar.service" (list . "server" "app-url") | nindent 10 }}
            - {name: HANGAR_MESSAGES_PER_MINUTE, value: {{ int $rates.messagesPerMinute | quote }}}
            - {name: HANGAR_DISPATCHES_PER_MINUTE, value: {{ int $rates.dispatchesPerMinute | quote }}}
            - {name: HANGAR_SIGN_INS_PER_MINUTE, value: {{ int $rates.signInsPerMinute | quote }}}
            {{- with .Values.server.attachmentQuotaMiB }}
            - {name: HANGAR_ATTACHMENT_QUOTA_MIB, value: {{ int . | quote }}}
            {{- end }}
            {{- with .Values.server.openStreamsPerPerson }}
            - {name: HANGAR_OPEN_STREAMS, value: {{ int . | quote }}}
            {{- end }}
            {{- with (.Values.database.connections).companions }}
            - {name: HANGAR_COMPANION_DATABASE_CONNECTIONS, value: {{ int . | quote }}}
            {{- end }}
            {{- include "hangar.proxyEnv" (default dict .Values.server.proxy) | nindent 12 }}
            {{- $webhooks := list }}
            {{- range $name, $credential := .Values.credentials }}
            {{- if $credential.webhookSecretName }}{{ $webhooks = append $webhooks $name }}{{ end }}
            {{- end }}
            {{- with $webhooks }}
            - {name: HANGAR_WEBHOOK_CREDENTIALS, value: {{ join "," . | quote }}}
            {{- end }}
            {{- with $publicUrl }}
            - {name: HANGAR_PUBLIC_URL, value: {{ quote . }}}
            {{- end }}
            {{- with include "hangar.previewDomain" . }}
            {{- $_ := required "server.previewDomain needs server.publicUrl" $publicUrl }}
            {{- if hasSuffix (printf ".%s" .) (urlParse (lower $publicUrl)).hostname }}
            {{- fail "server.publicUrl must not be in server.previewDomain, where the agent's pages are served" }}
            {{- end }}
            - {name: HANGAR_PREVIEW_DOMAIN, value: {{ quote . }}}
            - {name: HANGAR_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- end }}
            {{- if $slack.secretName }}
            {{- $_ := required "slack.secretName needs server.publicUrl, for the links in messages" $publicUrl }}
            - {name: HANGAR_SLACK_SIGNING_SECRET_FILE, value: /etc/hangar/slack/signing-secret}
            {{- end }}
            {{- if $oidc.issuer }}
            {{- $_ := required "server.oidc needs server.publicUrl, for its redirect URI" $publicUrl }}
            - {name: HANGAR_OIDC_ISSUER, value: {{ quote $oidc.issuer }}}
            - {name: HANGAR_OIDC_CLIENT_ID, value: {{ required "set server.oidc.clientId" $oidc.clientId | quote }}}
            - {name: HANGAR_OIDC_SCOPES, value: {{ join " " $oidc.scopes | quote }}}
            - {name: HANGAR_OIDC_GROUPS_CLAIM, value: {{ quote $oidc.groupsClaim }}}
            - {name: HANGAR_OIDC_GROUPS, value: {{ include "hangar.json" $oidc.groups }}}
            {{- if $oidc.assumeEmailVerified }}
            - {name: HANGAR_OIDC_ASSUME_EMAIL_VERIFIED, value: "true"}
            {{- end }}
            {{- if $oidc.secretName }}
            - {name: HANGAR_OIDC_CLIENT_SECRET_FILE, value: /etc/hangar/client-secret}
            {{- end }}
            {{- if $oidc.caConfigMap }}
            - {name: HANGAR_OIDC_CA_FILE, value: /etc/hangar/ca.crt}
            {{- end }}
            {{- end }}
            {{- with .Values.server.trustedLogin }}
            - {name: HANGAR_TRUSTED_LOGIN, value: {{ quote . }}}
            {{- if $.Values.server.trustedLoginBeyondLoopback }}
            - {name: HANGAR_TRUSTED_LOGIN_BEYOND_LOOPBACK, value: "true"}
            {{- else }}
            - {name: HANGAR_LISTEN, value: "127.0.0.1:8080"}
            {{- end }}
            {{- end }}
      {{- include "hangar.volumes" . | nindent 6 }}
              {{- range $name, $credential := .Values.credentials }}
              {{- with $credential.webhookSecretName }}
              - secret:
                  name: {{ quote . }}
                  optional: true
                  items: [{key: {{ $credential.webhookSecretKey | default "secret" | quote }}, path: webhooks/{{ $name }}}]
              {{- end }}
              {{- end }}
              {{- with $slack.secretName }}
              - secret:
                  name: {{ quote . }}
                  optional: true
                  items: [{key: {{ default "signingSecret" $slack.signingSecretKey | quote }}, path: slack/signing-secret}]
              {{- end }}
              {{- with $oidc.secretName }}
              - secret:
                  name: {{ quote . }}
                  optional: true
                  items: [{key: {{ quote $oidc.secretKey }}, path: client-secret}]
              {{- end }}
              {{- with $oidc.caConfigMap }}
              - configMap:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- end }}
