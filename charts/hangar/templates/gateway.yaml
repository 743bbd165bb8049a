{{- $me := list . "gateway" }}
{{- $gateway := .Values.gateway }}
{{- $slack := default dict .Values.slack }}
{{- $cache := default dict $gateway.cache }}
{{- $bucket := default dict $cache.bucket }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
  {{- with (default dict $gateway.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  {{- if gt (int $gateway.replicas) 1 }}
  # A replica remembers the Git LFS links that it fetched for a sandbox, so a sandbox stays with one replica.
  sessionAffinity: ClientIP
  {{- end }}
  selector:
    {{- include "hangar.selector" $me | nindent 4 }}
  ports:
    - {name: sandboxes, port: 8080}
    - {name: canary, port: 8082}
---
{{ include "hangar.deployment" $me }}
      serviceAccountName: {{ include "hangar.name" . }}-gateway
      automountServiceAccountToken: false
      # Gives pushes and model responses that are in flight time to finish.
      terminationGracePeriodSeconds: 300
      containers:
        - ports:
            - {name: sandboxes, containerPort: 8080}
            - {name: canary, containerPort: 8082}
            - {name: ops, containerPort: 9090}
          {{- include "hangar.service" (list . "gateway" "gateway-url") | nindent 10 }}
            - {name: HANGAR_CREDENTIALS, value: {{ include "hangar.json" (default dict .Values.credentials) }}}
            {{- with .Values.hostCredentials }}
            - {name: HANGAR_HOST_CREDENTIALS, value: {{ include "hangar.json" . }}}
            {{- end }}
            - {name: HANGAR_MODEL_URL, value: {{ quote .Values.model.url }}}
            - {name: HANGAR_MODEL_AUTH_HEADER, value: {{ quote .Values.model.authHeader }}}
            {{- with .Values.model.upstreams }}
            - {name: HANGAR_MODEL_UPSTREAMS, value: {{ include "hangar.json" . }}}
            {{- end }}
            - {name: HANGAR_MODEL_PRICES, value: {{ include "hangar.json" (default dict .Values.model.prices) }}}
            - {name: HANGAR_MODEL_BUDGETS, value: {{ include "hangar.json" (default dict .Values.model.budgets) }}}
            - {name: HANGAR_MAX_SCAN_MIB, value: {{ int $gateway.maxScanMiB | quote }}}
            - {name: HANGAR_MAX_SCAN_SECONDS, value: {{ int $gateway.maxScanSeconds | quote }}}
            - {name: HANGAR_POLL_SECONDS, value: {{ int (default 30 $gateway.pollSeconds) | quote }}}
            - {name: HANGAR_MAX_PUSH_MIB, value: {{ int $gateway.maxPushMiB | quote }}}
            - {name: HANGAR_MAX_REQUESTS_PER_SANDBOX, value: {{ int $gateway.maxRequestsPerSandbox | quote }}}
            - {name: HANGAR_SETTLE_AFTER_SECONDS, value: {{ int $gateway.settleAfterSeconds | quote }}}
            - {name: HANGAR_MAX_CONNECTIONS_PER_SANDBOX, value: {{ int $gateway.egress.maxConnectionsPerSandbox | quote }}}
            - {name: HANGAR_CACHE_DIR, value: /var/cache/hangar}
            - {name: HANGAR_CACHE_MAX_AGE_HOURS, value: {{ int (default 168 $cache.maxAgeHours) | quote }}}
            - {name: HANGAR_CACHE_MAX_ARCHIVE_MIB, value: {{ int (default 2048 $cache.maxArchiveMiB) | quote }}}
            - {name: HANGAR_CACHE_MAX_TOTAL_MIB, value: {{ int (default 8192 $cache.maxTotalMiB) | quote }}}
            {{- if $bucket.name }}
            - {name: HANGAR_CACHE_BUCKET, value: {{ quote $bucket.name }}}
            - {name: HANGAR_CACHE_REGION, value: {{ default "us-east-1" $bucket.region | quote }}}
            {{- with trim (default "" $bucket.endpoint) }}
            - {name: HANGAR_CACHE_ENDPOINT, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- with $gateway.egress.allowNetworks }}
            - {name: HANGAR_ALLOW_NETWORKS, value: {{ join "," . | quote }}}
            {{- end }}
            {{- with $gateway.egress.denyNetworks }}
            - {name: HANGAR_DENY_NETWORKS, value: {{ join "," . | quote }}}
            {{- end }}
            {{- with trim (default "" .Values.server.publicUrl) }}
            - {name: HANGAR_PUBLIC_URL, value: {{ quote . }}}
            {{- end }}
            {{- if $slack.secretName }}
            - {name: HANGAR_SLACK_TOKEN_FILE, value: /etc/hangar/slack/token}
            {{- with $slack.apiUrl }}
            - {name: HANGAR_SLACK_API_URL, value: {{ trim . | quote }}}
            {{- end }}
            {{- if $slack.assumeEmailVerified }}
            - {name: HANGAR_SLACK_ASSUME_EMAIL_VERIFIED, value: "true"}
            {{- end }}
            {{- end }}
            {{- if $gateway.tls.secretName }}
            - {name: HANGAR_TLS_DIR, value: /etc/hangar}
            {{- end }}
            {{- if $gateway.caConfigMap }}
            - {name: HANGAR_CA_FILE, value: /etc/hangar/ca.crt}
            {{- end }}
            {{- include "hangar.proxyEnv" (include "hangar.gatewayProxy" . | fromJson) | nindent 12 }}
      {{- include "hangar.volumes" . | nindent 6 }}
              # The credential Secrets are optional mounts. A missing one fails only the requests that need it, with
              # an error that names it.
              {{- range $name, $credential := .Values.credentials }}
              {{- if not (regexMatch "^[A-Za-z0-9][-_A-Za-z0-9]{0,62}$" $name) }}
              {{- fail (printf "credentials.%s: a name takes letters, digits, - and _" $name) }}
              {{- end }}
              {{- if and $credential.direct $credential.selfService }}
              {{- fail (printf "credentials.%s is given to sandboxes, so it cannot be marked selfService" $name) }}
              {{- end }}
              {{- range $otherName, $other := $.Values.credentials }}
              {{- if and $credential.direct (not $other.direct) (eq $other.secretName $credential.secretName)
                (eq (default "token" $other.secretKey) (default "token" $credential.secretKey)) }}
              {{- fail (printf "credentials.%s is given to sandboxes, so it must not share its secret with %s" $name $otherName) }}
              {{- end }}
              {{- end }}
              - secret:
                  name: {{ quote $credential.secretName }}
                  optional: true
                  items: [{key: {{ $credential.secretKey | default "token" | quote }}, path: credentials/{{ $name }}/secret}]
              {{- end }}
              {{- $guarded := list .Values.model.url }}
              {{- range .Values.model.upstreams }}{{ with .url }}{{ $guarded = append $guarded . }}{{ end }}{{ end }}
              {{- range .Values.credentials }}{{ $guarded = append $guarded .urlPrefix }}{{ end }}
              {{- range $name, $credential := .Values.hostCredentials }}
              {{- $host := (urlParse (printf "https://%s" (trimPrefix "https://" (lower (trim $credential.host))))).hostname }}
              {{- range $guarded }}
              {{- if hasSuffix (printf ".%s" (urlParse (lower (trim .))).hostname) (printf ".%s" $host) }}
              {{- fail (printf "hostCredentials.%s names %s, which belongs to a forge or to the model API" $name $host) }}
              {{- end }}
              {{- end }}
              - secret:
                  name: {{ quote $credential.secretName }}
                  optional: true
                  items: [{key: {{ $credential.secretKey | default "token" | quote }}, path: hosts/{{ $name }}/secret}]
              {{- end }}
              {{- with .Values.model.secretName }}
              - secret:
                  name: {{ quote . }}
                  optional: true
                  items: [{key: {{ quote $.Values.model.secretKey }}, path: model/secret}]
              {{- end }}
              {{- with include "hangar.upstreamSecrets" . | trim }}{{ nindent 14 . }}{{ end }}
              {{- with $slack.secretName }}
              - secret:
                  name: {{ quote . }}
                  optional: true
                  items: [{key: {{ default "token" $slack.tokenKey | quote }}, path: slack/token}]
              {{- end }}
              {{- with $gateway.tls.secretName }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- end }}
              {{- with $gateway.caConfigMap }}
              - configMap:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- end }}
              {{- if $bucket.name }}
              - secret:
                  name: {{ required "gateway.cache.bucket needs a secretName" $bucket.secretName | quote }}
                  optional: true
                  items:
                    - {key: accessKeyId, path: cache/accessKeyId}
                    - {key: secretAccessKey, path: cache/secretAccessKey}
              {{- end }}
        # The gateway keeps this within gateway.cache.maxTotalMiB itself. A sizeLimit would evict the pod instead.
        - {name: caches, emptyDir: {}}
