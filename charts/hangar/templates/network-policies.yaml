{{- $policy := .Values.networkPolicy }}
{{- $sandboxes := list (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .Values.sandbox.namespace))) }}
{{- /* The canary port, 8082, is open to all. NetworkPolicies are additive, so no other ingress policy can close it.
If a sandbox cannot reach that port, its own egress rules must therefore be in force. */}}
{{- $ports := dict
  "gateway" (dict "8080" $sandboxes "8082" list "9090" $policy.metricsFrom)
  "server" (dict "8080" $policy.webFrom "8081" $sandboxes "9090" $policy.metricsFrom)
  "operator" (dict "9090" $policy.metricsFrom) }}
{{- range $component, $open := $ports }}
{{- $me := list $ $component }}
{{- $egress := get (default dict $policy.egress) $component }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "hangar.selector" $me | nindent 6 }}
  policyTypes: [Ingress{{ if $egress }}, Egress{{ end }}]
  ingress:
    {{- range $port, $peers := $open }}
    - ports: [{protocol: TCP, port: {{ $port }}}]
      {{- with $peers }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- with $egress }}
  egress:
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
    {{- if $.Values.openShift }}
    - ports: [{protocol: UDP, port: 5353}, {protocol: TCP, port: 5353}]
    {{- end }}
    - to:
        - podSelector:
            matchLabels:
              {{- include "hangar.selector" (list $ "postgres") | nindent 14 }}
      ports: [{protocol: TCP, port: 5432}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
