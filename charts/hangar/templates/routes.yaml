{{- $server := .Values.server }}
{{- if or $server.ingress.enabled $server.httpRoute.parentRefs }}
{{- $url := lower (trim (default "" $server.publicUrl)) }}
{{- if not (hasPrefix "https://" $url) }}
{{- fail "server.ingress and server.httpRoute need an https address in server.publicUrl" }}
{{- end }}
{{- $host := (urlParse $url).hostname }}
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
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ $service }}, port: {name: web}}}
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
  hostnames: [{{ quote $host }}]
  rules:
    - backendRefs: [{name: {{ $service }}, port: 8080}]
      # Turns the timeout off, because a room's event stream stays open indefinitely.
      timeouts: {request: 0s}
{{- end }}
{{- end }}
