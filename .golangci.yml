version: "2"

run:
  allow-parallel-runners: true
  build-tags: [browser]

formatters:
  enable: [gofmt]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        pure:
          files:
            - "**/internal/{event,decode,mapping,checkpoint,kafka/batch}/*.go"
            - "!$test"
          # Nothing here reaches package net. Check a newcomer with go list -deps.
          list-mode: strict
          allow:
            - bytes$
            - cmp$
            - encoding/base64$
            - encoding/binary$
            - encoding/hex$
            - errors$
            - fmt$
            - hash/
            - io$
            - iter$
            - maps$
            - math$
            - math/
            - regexp$
            - slices$
            - strconv$
            - strings$
            - sync$
            - time$
            - unicode/
            - unsafe$
            - github.com/go-json-experiment/json/jsontext$
            - github.com/outbox-relay/outbox-relay/internal/event$
        independent:
          files: ["**/test/**/*.go", "!**/test/simulation/**"]
          deny:
            - {pkg: github.com/outbox-relay/outbox-relay/internal, desc: the relay is checked from outside}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      # A failed Close or print leaves nothing to do.
      - std-error-handling
      # A comment is for a reason or a contract; a name that says it all needs none.
      - comments

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
