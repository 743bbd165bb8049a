{{- $server := .Values.server }}
{{- if or $server.ingress.enabled $server.httpRoute.parentRefs }}
{{- $url := lower (trim (default "" $server.publicUrl)) }}
{{- if not (hasPrefix "https://" $url) }}
{{- fail "server.ingress and server.httpRoute need an https address in server.publicUrl" }}
{{- end }}
{{- $host := (urlParse $url).hostname }}
{{- $hosts := list $host }}
{{- with include "hangar.previewDomain" . }}{{ $hosts = append $hosts (printf "*.%s" .) }}{{ end }}
{{- $service := printf "%s-server" (include "hangar.name" .) }}
{{- with $server.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "hangar.metadata" (list $ "server") | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .tlsSecretName }}
      secretName: {{ quote . }}
      {{- end }}
    {{- range rest $hosts }}
    - hosts: [{{ quote . }}]
      {{- with default $server.ingress.tlsSecretName $server.ingress.previewTlsSecretName }}
      secretName: {{ quote . }}
      {{- end }}
    {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ $service }}, port: {name: web}}}
    {{- end }}
{{- end }}
{{- end }}
{{- with $server.httpRoute.parentRefs }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "hangar.metadata" (list $ "server") | nindent 2 }}
  {{- with $server.httpRoute.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  parentRefs: {{ toJson . }}
  hostnames: {{ toJson $hosts }}
  rules:
    - backendRefs: [{name: {{ $service }}, port: 8080}]
      # Turns the timeout off, because a room's event stream stays open indefinitely.
      timeouts: {request: 0s}
{{- end }}
{{- end }}
