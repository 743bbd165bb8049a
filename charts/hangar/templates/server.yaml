{{- $me := list . "server" }}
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
# Apart from the one above, so that exposing that does not expose this.
apiVersion: v1
kind: Service
metadata:
  {{- include "hangar.metadata" (list . "companions") | nindent 2 }}
spec:
  selector:
    {{- include "hangar.selector" $me | nindent 4 }}
  ports: [{name: companions, port: 8081}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  replicas: {{ .Values.server.replicas }}
  selector:
    matchLabels:
      {{- include "hangar.selector" $me | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hangar.selector" $me | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "hangar.pod" (list . 65532) | nindent 6 }}
      containers:
        - ports:
            - {name: web, containerPort: 8080}
            - {name: companions, containerPort: 8081}
            - {name: ops, containerPort: 9090}
          {{- include "hangar.service" (list . "server" "app-url") | nindent 10 }}
            {{- with .Values.server.trustedLogin }}
            - {name: HANGAR_TRUSTED_LOGIN, value: {{ quote . }}}
            {{- if $.Values.server.trustedLoginBeyondLoopback }}
            - {name: HANGAR_TRUSTED_LOGIN_BEYOND_LOOPBACK, value: "true"}
            {{- else }}
            - {name: HANGAR_LISTEN, value: "127.0.0.1:8080"}
            {{- end }}
            {{- end }}
