{{/* The environment variables with the operator's install-wide settings (Install in operator/src/config.rs). */}}
{{- define "hangar.installEnv" -}}
{{- $tls := .Values.gateway.tls.secretName }}
{{- $defaults := merge (deepCopy .Values.sandbox.defaults) (dict "image" (include "hangar.image" (list . "companion"))) }}
{{- $install := dict
  "gatewayUrl" (printf "%s://%s:8080" (ternary "http" "https" (not $tls)) (include "hangar.host" (list . "gateway")))
  "canaryPort" 8082
  "companionUrl" (printf "http://%s:8081" (include "hangar.host" (list . "companions")))
  "credentials" (default dict .Values.credentials)
  "upstreams" (include "hangar.providers" . | fromJson)
  "defaults" $defaults
  "imagePullPolicy" .Values.image.pullPolicy
  "imagePullSecrets" (default list .Values.image.pullSecrets)
  "companionImage" (include "hangar.image" (list . "companion"))
  "podAnnotations" (default dict .Values.sandbox.podAnnotations)
  "podLabels" (default dict .Values.sandbox.podLabels)
  "openShift" (default false .Values.openShift)
  "capacity" .Values.sandbox.limits
  "keepDispatches" .Values.operator.keepFinishedDispatches
  "startTimeout" .Values.sandbox.startTimeout
  "isolationWaived" .Values.sandbox.runAgentsWithoutNetworkIsolation }}
{{- with trim (default "" .Values.server.publicUrl) }}{{ $_ := set $install "publicUrl" . }}{{ end }}
{{- with .Values.image.architecture }}{{ $_ := set $install "architecture" . }}{{ end }}
{{- with .Values.sandbox.diskRequest }}{{ $_ := set $install "diskRequest" . }}{{ end }}
{{- if $tls }}{{ $_ := set $install "gatewayCaFile" "/etc/hangar/gateway-ca.crt" }}{{ end -}}
- {name: HANGAR_SANDBOX_NAMESPACE, value: {{ quote .Values.sandbox.namespace }}}
- {name: HANGAR_INSTALL, value: {{ include "hangar.json" $install }}}
{{- end -}}

{{/* The operator's volumes. From the gateway's TLS Secret they mount only the CA certificate, not the private key. */}}
{{- define "hangar.installVolumes" -}}
{{ include "hangar.volumes" . }}
        {{- with .Values.gateway.tls.secretName }}
        - secret:
            name: {{ quote . }}
            items: [{key: ca.crt, path: gateway-ca.crt}]
        {{- end }}
{{- end -}}
