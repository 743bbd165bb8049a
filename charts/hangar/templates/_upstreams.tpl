{{/* Checks model.upstreams, and gives each one's provider by its name, as JSON. */}}
{{- define "hangar.providers" -}}
{{- $providers := dict }}
{{- range $name, $upstream := .Values.model.upstreams }}
{{- $provider := lower (trim $upstream.provider) }}
{{- $isCloud := has $provider (list "bedrock" "vertex") }}
{{- if or (eq $name "default") (not (regexMatch "^[a-z0-9][-_a-z0-9]{0,62}$" $name)) }}
{{- fail (printf "model.upstreams.%s: a name takes lower-case letters, digits, - and _, and default is model.url's" $name) }}
{{- else if not (or $isCloud (has $provider (list "anthropic" "openai"))) }}
{{- fail (printf "model.upstreams.%s.provider must be Anthropic, Bedrock, Vertex or OpenAI" $name) }}
{{- else if and $isCloud (not (trim (default "" $upstream.region))) }}
{{- fail (printf "model.upstreams.%s needs a region" $name) }}
{{- else if and (eq $provider "vertex") (not (trim (default "" $upstream.project))) }}
{{- fail (printf "model.upstreams.%s needs a project" $name) }}
{{- else if not (or $isCloud $upstream.secretName) }}
{{- fail (printf "model.upstreams.%s needs a secretName" $name) }}
{{- end }}
{{- $_ := set $providers $name $provider }}
{{- end }}
{{- toJson $providers }}
{{- end -}}

{{/* The sources of the gateway's volume that hold the upstreams' Secrets. A key that a Secret lacks gets no file. */}}
{{- define "hangar.upstreamSecrets" -}}
{{- range $name, $upstream := .Values.model.upstreams }}
{{- with $upstream.secretName }}
- secret:
    name: {{ quote . }}
    optional: true
    items:
      - {key: {{ default "key" $upstream.secretKey | quote }}, path: upstreams/{{ $name }}/key}
      {{- if eq (lower (trim $upstream.provider)) "bedrock" }}
      {{- range list "accessKeyId" "secretAccessKey" "sessionToken" }}
      - {key: {{ . }}, path: upstreams/{{ $name }}/{{ . }}}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* gateway.proxy as JSON. A pod gets its identity at AWS or Google from its own node, which no proxy can stand in for. */}}
{{- define "hangar.gatewayProxy" -}}
{{- $bypassed := list .Values.gateway.proxy.noProxy }}
{{- range .Values.model.upstreams }}
{{- if not .secretName }}{{ $bypassed = concat $bypassed (list "169.254.170.23" "metadata.google.internal") }}{{ end }}
{{- end }}
{{- toJson (dict "url" .Values.gateway.proxy.url "noProxy" (join "," (uniq (compact $bypassed)))) }}
{{- end -}}
