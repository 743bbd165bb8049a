{{- $monitoring := .Values.monitoring }}
{{- $me := list . "metrics" }}
{{- $name := printf "%s-metrics" (include "hangar.name" .) }}
{{- $metadata := include "hangar.metadata" $me | fromYaml }}
{{- $_ := merge $metadata.labels (default dict $monitoring.labels) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: hangar, app.kubernetes.io/instance: {{ quote .Release.Name }}}
  ports: [{name: ops, port: 9090, targetPort: ops}]
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "hangar.selector" $me | nindent 6 }}
  endpoints: [{port: ops}]
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "INSTALL" (printf "namespace=%q, job=%q" .Release.Namespace $name) | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hangar.name" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {grafana_dashboard: "1"}
data:
  hangar.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
