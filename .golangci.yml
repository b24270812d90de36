version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (*database/sql.Conn).Close
        - (*database/sql.DB).Close
        - (*database/sql.Rows).Close
        - (*os.File).Close
        - (net.Conn).Close
        - os.RemoveAll
    gocritic:
      enabled-checks: [initClause, ruleguard]
      settings:
        ruleguard:
          failOn: all
          rules: ${base-path}/scripts/lint/rules.go
    depguard:
      # Imports point one way: cli, engine, the engines, migrate or replicate, change, schema.
      # An engine is any folder of internal/ that no rule names, so a new one needs no rule.
      rules:
        commands-reach-engines-through-the-registry:
          files: ["**/internal/cli/**", "!**/internal/cli/{lakecmd,backupcmd}/**", "!$test"]
          list-mode: lax
          allow:
            - instep/internal/cli/
            - instep/internal/engine
            - instep/internal/migrate
            - instep/internal/replicate
            - instep/internal/schema
            - instep/internal/config
            - instep/internal/check
            - instep/internal/words
          deny:
            - { pkg: instep/, desc: ask internal/engine }
        nothing-imports-the-cli:
          files: ["**/internal/**", "!**/internal/cli/**"]
          deny:
            - { pkg: instep/internal/cli/, desc: only main imports the command line }
            - { pkg: instep/internal/cli$, desc: only main imports the command line }
        only-the-cli-imports-the-registry:
          files: ["**/internal/**", "!**/internal/cli/**", "!$test"]
          deny:
            - { pkg: instep/internal/engine$, desc: an engine declares itself with engine/driver }
        no-engine-imports-mysql:
          files: ["**/internal/**", "!**/internal/mysql/**", "!**/internal/engine/*.go", "!$test"]
          deny:
            - { pkg: instep/internal/mysql, desc: engines do not import each other }
        no-engine-imports-postgres:
          files: ["**/internal/**", "!**/internal/postgres/**", "!**/internal/engine/*.go", "!$test"]
          deny:
            - { pkg: instep/internal/postgres, desc: engines do not import each other }
        no-engine-imports-clickhouse:
          files: ["**/internal/**", "!**/internal/clickhouse/**", "!**/internal/engine/*.go", "!**/internal/cli/backupcmd/**", "!$test"]
          deny:
            - { pkg: instep/internal/clickhouse, desc: engines do not import each other }
        no-engine-imports-lake:
          files: ["**/internal/**", "!**/internal/lake/**", "!**/internal/engine/*.go", "!**/internal/cli/lakecmd/**", "!$test"]
          deny:
            - { pkg: instep/internal/lake, desc: engines do not import each other }
        migrate-imports-no-engine-and-no-other-core:
          files: ["**/internal/migrate/**"]
          list-mode: lax
          allow:
            - instep/internal/migrate
            - instep/internal/change
            - instep/internal/schema
            - instep/internal/config
            - instep/internal/check
            - instep/internal/wait
            - instep/internal/words
            - instep/internal/testseed
          deny:
            - { pkg: instep/, desc: the engines import the cores and not the reverse }
        replicate-imports-no-engine-and-no-other-core:
          files: ["**/internal/replicate/**"]
          list-mode: lax
          allow:
            - instep/internal/replicate
            - instep/internal/change
            - instep/internal/schema
            - instep/internal/config
            - instep/internal/check
            - instep/internal/wait
            - instep/internal/words
            - instep/internal/testseed
          deny:
            - { pkg: instep/, desc: the engines import the cores and not the reverse }
        cores-hold-no-sql:
          files: ["**/internal/migrate/**", "**/internal/replicate/**", "**/internal/change/**", "**/internal/schema/**"]
          deny:
            - { pkg: database/sql, desc: the cores hold no SQL }
            - { pkg: github.com/jackc, desc: the cores hold no SQL }
            - { pkg: github.com/ClickHouse, desc: the cores hold no SQL }
            - { pkg: github.com/go-mysql-org, desc: the cores hold no SQL }
            - { pkg: github.com/go-sql-driver, desc: the cores hold no SQL }
        the-vocabulary-imports-no-core:
          files: ["**/internal/{change,schema,config,check,wait,words,blob,liveness}/**", "!$test"]
          list-mode: lax
          allow:
            - instep/internal/change
            - instep/internal/schema
            - instep/internal/config
            - instep/internal/check
            - instep/internal/wait
            - instep/internal/words
            - instep/internal/blob
            - instep/internal/liveness
          deny:
            - { pkg: instep/, desc: the cores and the engines import these and not the reverse }
        schema-imports-nothing:
          files: ["**/internal/schema/**", "!$test"]
          deny:
            - { pkg: instep/, desc: everything else imports schema }
        testdb-is-for-tests:
          files: ["**/internal/**", "**/cmd/**", "!$test"]
          deny:
            - { pkg: instep/internal/testdb, desc: the binary needs no test server }
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable:
    - gofmt
