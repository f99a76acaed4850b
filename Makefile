# The same flags everywhere, so that all builds share one cache.
export GOFLAGS += -trimpath

MODULES := $(patsubst %/go.mod,%,$(wildcard ./go.mod */go.mod */*/go.mod))
# End-to-end tests mostly wait, so far more of them run at once than there are cores.
PARALLEL ?= 12
# Go's test cache cannot see that the relay's binary has changed.
TEST := go test -race -count=1 -timeout=30m -parallel=$(PARALLEL)

.PHONY: help bench build demo test lint torture test-matrix

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the static binary bin/outbox-relay
	CGO_ENABLED=0 go build -o bin/outbox-relay ./cmd/outbox-relay

demo: ## Run the hospital under examples/ on real Postgres and Kafka, and clean up
	@cd test && go run ./demo

test: ## Run all tests, on real Postgres and Kafka, with the race detector
	@status=0; for module in $(MODULES); do (cd $$module && $(TEST) ./...) || status=1; done; exit $$status

lint: ## Run gofmt, go vet and golangci-lint
	@lint=$$(scripts/services.sh golangci-lint) || exit; status=0; \
	for module in $(MODULES); do (cd $$module && $$lint run ./...) || status=1; done; exit $$status

torture: ## Inject 300 faults over a million events for each profile; takes PROFILE and SEED
	cd test && go test ./torture -v -count=1 -timeout=2h -parallel=1 -run 'TestTorture/$(if $(PROFILE),^$(PROFILE)$$)' -full -seed=$(or $(SEED),0)

test-matrix: ## Run the end-to-end tests on Postgres 14 and 18 and on Kafka 3.9
	cd test && POSTGRES_VERSION=14 KAFKA_VERSION=3.9.1 $(TEST) ./e2e
	cd test && POSTGRES_VERSION=18 $(TEST) ./e2e

bench: ## Measure the relay beside Debezium; takes ONLY (a regular expression), SCALE and RIVAL=false
	cd test && go run ./bench -only='$(value ONLY)' -scale=$(or $(SCALE),1) -rival=$(or $(RIVAL),true)
