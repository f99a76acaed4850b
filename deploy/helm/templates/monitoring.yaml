{{- $name := include "outbox-relay.name" . }}
{{- $labels := include "outbox-relay.labels" . }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- merge (fromYaml $labels) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- merge (fromYaml $labels) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | replace "docs/runbook.md" .Values.prometheusRule.runbookURL | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- merge (fromYaml $labels) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  outbox-relay.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
