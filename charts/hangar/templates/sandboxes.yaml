{{- $namespace := .Values.sandbox.namespace }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "sandbox.namespace must not be the release's namespace, which holds the credentials" }}
{{- end }}
{{- if .Values.sandbox.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    # The namespace is kept on uninstall, because it holds resources that users created.
    helm.sh/resource-policy: keep
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: {{ quote $namespace }}
  annotations:
    # This policy is kept on uninstall, because sandboxes can outlive the release and must stay isolated.
    helm.sh/resource-policy: keep
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sandbox-egress, namespace: {{ quote $namespace }}}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: hangar-sandbox}
  policyTypes: [Egress]
  egress:
    {{- range $component, $port := dict "gateway" 8080 "server" 8081 }}
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels:
              {{- include "hangar.selector" (list $ $component) | nindent 14 }}
      ports: [{protocol: TCP, port: {{ $port }}}]
    {{- end }}
