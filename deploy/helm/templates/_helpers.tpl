{{/* A Service's name becomes its Prometheus job, and the alert rules know a job by how that ends. */}}
{{- define "outbox-relay.name" -}}
{{- $prefix := .Release.Name | trimSuffix "outbox-relay" | trunc 44 | trimSuffix "-" -}}
{{- printf "%s-outbox-relay" $prefix | trimPrefix "-" -}}
{{- end }}

{{- define "outbox-relay.labels" -}}
app.kubernetes.io/name: outbox-relay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The config file of .workload, which the values hold under .component. */}}
{{- define "outbox-relay.config" -}}
{{- $config := deepCopy .workload.config -}}
{{- $url := dig "postgres" "url" "" $config -}}
{{- if not $config -}}
  {{- fail (printf "%s.config is empty: fill it as in values.example.yaml, or set %s.enabled to false" .component .component) -}}
{{- end -}}
{{- if regexMatch `://[^/@:]*:[^/]+@|password\s*=\s*[^\s&]` (regexReplaceAll `:?\$\{[^}]*\}` $url "") -}}
  {{- fail (printf "%s.config.postgres.url holds a password: put the URL in a Secret, and name that in %s.postgresURL.secretName" .component .component) -}}
{{- end -}}
{{- if regexReplaceAll `\$\{[^}]*\}` (dig "kafka" "sasl" "password" "" $config | toString) "" -}}
  {{- fail (printf "%s.config.kafka.sasl.password would land in a ConfigMap: use password_file and %s.secretMounts" .component .component) -}}
{{- end -}}
{{/* Helm reads a bare off as false. */}}
{{- if eq (dig "outbox" "retention" "" $config | toString) "false" -}}
  {{- $_ := set $config.outbox "retention" "off" -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}
