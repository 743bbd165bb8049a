{{- if not .Values.database.existingSecret }}
{{- $me := list . "postgres" }}
{{- $bundled := .Values.database.bundled }}
{{- $nameUser := ternary (.Files.Get "files/name-postgres-user.sh") "" (default false .Values.openShift) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  selector:
    {{- include "hangar.selector" $me | nindent 4 }}
  ports: [{name: postgres, port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "hangar.selector" $me | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: hangar, app.kubernetes.io/instance: {{ quote .Release.Name }}}
      ports: [{protocol: TCP, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "hangar.metadata" $me | nindent 2 }}
spec:
  serviceName: {{ include "hangar.name" . }}-postgres
  selector:
    matchLabels:
      {{- include "hangar.selector" $me | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hangar.selector" $me | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "hangar.pod" (list . 999) | nindent 6 }}
      containers:
        - name: postgres
          image: {{ quote $bundled.image }}
          command: [bash, -c, {{ print $nameUser (.Files.Get "files/start-postgres.sh") | quote }}]
          resources: {{ toJson $bundled.resources }}
          {{- include "hangar.container" . | nindent 10 }}
          env:
            - {name: PGDATA, value: /data/postgres}
            - {name: PGHOST, value: /tmp}
            {{- if .Values.openShift }}
            - {name: PGUSER, value: postgres}
            {{- end }}
            {{- include "hangar.databaseEnv" (list . "OWNER_PASSWORD" "owner-password") | nindent 12 }}
          readinessProbe:
            exec: {command: [pg_isready, --quiet]}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes: [{name: tmp, emptyDir: {}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $bundled.storage }}}}
        {{- with $bundled.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- end }}
