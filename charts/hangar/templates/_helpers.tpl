{{/* The prefix of object names, truncated so that the longest suffix still fits in a Job's or StatefulSet's name. */}}
{{- define "hangar.name" -}}
{{- ternary .Release.Name (printf "%s-hangar" .Release.Name) (contains "hangar" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* hangar.selector, hangar.metadata, hangar.image and hangar.host each take (list $ COMPONENT). */}}
{{- define "hangar.selector" -}}
app.kubernetes.io/name: hangar
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "hangar.metadata" -}}
name: {{ include "hangar.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "hangar.selector" . | nindent 2 }}
{{- end -}}

{{- define "hangar.image" -}}
{{- $root := first . -}}
{{- $registry := required "set image.registry to where `make images` pushed" $root.Values.image.registry -}}
{{ trimSuffix "/" $registry }}/hangar-{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end -}}

{{- define "hangar.host" -}}
{{ include "hangar.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end -}}

{{- define "hangar.databaseSecret" -}}
{{ .Values.database.existingSecret | default (printf "%s-database" (include "hangar.name" .)) }}
{{- end -}}

{{/* An environment variable from a key of the database Secret. Takes (list $ VARIABLE KEY). */}}
{{- define "hangar.databaseEnv" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ include "hangar.databaseSecret" (first .) | quote }}, key: {{ last . }}}
{{- end -}}

{{/* hangar.databaseTlsEnv, hangar.mounts and hangar.volumes give a pod the TLS settings for an external Postgres. */}}
{{- define "hangar.databaseTlsEnv" -}}
- {name: PGSSLMODE, value: {{ ternary "disable" (default "verify-full" .Values.database.sslMode) (not .Values.database.existingSecret) }}}
{{- if .Values.database.caConfigMap }}
- {name: PGSSLROOTCERT, value: /etc/hangar/database-ca.crt}
{{- end }}
{{- end -}}

{{- define "hangar.mounts" -}}
volumeMounts:
  - {name: secrets, mountPath: /etc/hangar, readOnly: true}
{{- end -}}

{{/* The projected volume that is mounted at /etc/hangar. The caller may append more sources. */}}
{{- define "hangar.volumes" -}}
volumes:
  - name: secrets
    projected:
      sources:
        {{- with .Values.database.caConfigMap }}
        - configMap:
            name: {{ quote . }}
            items: [{key: ca.crt, path: database-ca.crt}]
        {{- end }}
{{- end -}}

{{/* Encodes a value as JSON for an environment variable. Doubles dollar signs, which Kubernetes would expand. */}}
{{- define "hangar.json" -}}
{{ toJson . | replace "$" "$$" | quote }}
{{- end -}}

{{/* The labels of a pod that runs one of Hangar's images. Takes (list $ COMPONENT). */}}
{{- define "hangar.podLabels" -}}
{{ toYaml (merge (include "hangar.selector" . | fromYaml) (default dict (first .).Values.pods.labels)) }}
{{- end -}}

{{/* The variables that name an outbound proxy. Takes a `proxy` value. */}}
{{- define "hangar.proxyEnv" -}}
{{- with .url -}}
- {name: ALL_PROXY, value: {{ trim . | quote }}}
- {name: NO_PROXY, value: {{ default "" $.noProxy | quote }}}
{{- end }}
{{- end -}}

{{/* The pod spec fields that all of Hangar's own pods share. Takes (list $ USER-ID). The user 65532 is that of Hangar's
images, which are for one architecture. */}}
{{- define "hangar.pod" -}}
{{- $values := (first .).Values -}}
{{- $pods := omit $values.pods "annotations" "labels" | deepCopy -}}
{{- if and $values.image.architecture (eq (last .) 65532) -}}
{{- $architecture := dict "kubernetes.io/arch" $values.image.architecture -}}
{{- $_ := set $pods "nodeSelector" (merge (default dict $pods.nodeSelector) $architecture) -}}
{{- end -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if not $values.openShift }}
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- range $field, $value := $pods }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "hangar.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* The start of a service's Deployment. The caller appends the rest of the pod spec. Takes (list $ COMPONENT). */}}
{{- define "hangar.deployment" -}}
{{- $root := first . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hangar.metadata" . | nindent 2 }}
spec:
  replicas: {{ (get $root.Values (last .)).replicas }}
  selector:
    matchLabels:
      {{- include "hangar.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hangar.podLabels" . | nindent 8 }}
      {{- with $root.Values.pods.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hangar.selector" . | nindent 14 }}
      {{- include "hangar.pod" (list $root 65532) | nindent 6 }}
{{- end -}}

{{/* A service's container. It ends with env, so the caller may append variables. Takes (list $ COMPONENT URL-KEY),
where URL-KEY is the service's key in the database Secret. */}}
{{- define "hangar.service" -}}
{{- $root := first . -}}
{{- $component := index . 1 -}}
name: {{ $component }}
image: {{ include "hangar.image" (list $root $component) }}
{{ include "hangar.container" $root }}
resources: {{ toJson (get $root.Values $component).resources }}
{{ include "hangar.mounts" $root }}
{{- if eq $component "gateway" }}
  - {name: caches, mountPath: /var/cache/hangar}
{{- end }}
{{- if ne $component "operator" }}
# Delays shutdown, because new connections keep arriving until the pod is removed from the Service.
lifecycle: {preStop: {sleep: {seconds: 3}}}
{{- end }}
livenessProbe:
  httpGet: {path: /healthz, port: 9090}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: 9090}
  periodSeconds: 2
  timeoutSeconds: 5
env:
  - {name: HANGAR_LOG, value: {{ quote $root.Values.logLevel }}}
  {{- include "hangar.databaseEnv" (list $root "HANGAR_DATABASE_URL" (last .)) | nindent 2 }}
  {{- include "hangar.databaseTlsEnv" $root | nindent 2 }}
  {{- with get (default dict $root.Values.database.connections) $component }}
  - {name: HANGAR_DATABASE_CONNECTIONS, value: {{ int . | quote }}}
  {{- end }}
{{- end -}}

{{/* server.previewDomain as a plain name, or nothing. */}}
{{- define "hangar.previewDomain" -}}
{{ default "" .Values.server.previewDomain | trim | lower | trimPrefix "*" | trimAll "." }}
{{- end -}}
