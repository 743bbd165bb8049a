{{- /* A service with one replica gets no disruption budget, which would either block node drains or do nothing. */}}
{{- range $component := list "server" "gateway" "operator" }}
{{- if gt (int (get $.Values $component).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hangar.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "hangar.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
