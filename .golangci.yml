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
            - "**/internal/{event,decode,route,checkpoint,batch}/*.go"
            - "!$test"
          deny:
            - {pkg: net$, desc: pure packages do no I/O}
            - {pkg: net/http, desc: pure packages do no I/O}
            - {pkg: os$, desc: pure packages do no I/O}
            - {pkg: database/sql, desc: pure packages know no database}
            - {pkg: github.com/jackc/pgx/v5$, desc: pure packages know no database}
            - {pkg: github.com/jackc/pgx/v5/pgconn, desc: pure packages know no database}
            - {pkg: github.com/jackc/pgx/v5/pgxpool, desc: pure packages know no database}
            - {pkg: github.com/outbox-relay/outbox-relay/internal/postgres, desc: pure packages know no database}
            - {pkg: github.com/outbox-relay/outbox-relay/internal/broker, desc: pure packages know no broker}
        independent:
          files: ["**/test/**/*.go"]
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
