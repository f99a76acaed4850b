#!/usr/bin/env bash
# Checks the files in deploy/ with the tools that will read them.
set -euo pipefail
cd "$(dirname "$0")/.."

helm=$(scripts/services.sh helm)
promtool=$(scripts/services.sh promtool)
compose=$(scripts/services.sh docker-compose)

"$helm" lint --strict deploy/helm --values deploy/helm/values.example.yaml
"$helm" template orders deploy/helm --values deploy/helm/values.example.yaml >/dev/null
"$promtool" check rules deploy/helm/monitoring/alerts.yaml
"$promtool" test rules deploy/alerts_test.yaml
"$promtool" check config --syntax-only deploy/compose/prometheus.yaml
"$compose" --file deploy/compose/compose.yaml config --quiet
