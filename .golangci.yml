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
      rules:
        cores-hold-no-sql:
          files: ["**/internal/migrate/**", "**/internal/replicate/**", "**/internal/change/**", "**/internal/schema/**"]
          deny:
            - { pkg: database/sql, desc: the cores hold no SQL }
            - { pkg: github.com/jackc, desc: the cores hold no SQL }
            - { pkg: github.com/ClickHouse, desc: the cores hold no SQL }
            - { pkg: github.com/go-mysql-org, desc: the cores hold no SQL }
            - { pkg: github.com/go-sql-driver, desc: the cores hold no SQL }
        migrate-imports-no-replicate:
          files: ["**/internal/migrate/**"]
          deny:
            - { pkg: instep/internal/replicate, desc: neither core imports the other }
        replicate-imports-no-migrate:
          files: ["**/internal/replicate/**"]
          deny:
            - { pkg: instep/internal/migrate, desc: neither core imports the other }
        only-mysql-imports-mysql:
          files: ["**/internal/**", "!**/internal/cli/**", "!**/internal/mysql/**", "!$test"]
          deny:
            - { pkg: instep/internal/mysql, desc: only the command line imports an engine }
        only-postgres-imports-postgres:
          files: ["**/internal/**", "!**/internal/cli/**", "!**/internal/postgres/**", "!$test"]
          deny:
            - { pkg: instep/internal/postgres, desc: only the command line imports an engine }
        only-clickhouse-imports-clickhouse:
          files: ["**/internal/**", "!**/internal/cli/**", "!**/internal/clickhouse/**", "!$test"]
          deny:
            - { pkg: instep/internal/clickhouse, desc: only the command line imports an engine }
        only-the-lake-imports-the-lake:
          files: ["**/internal/**", "!**/internal/cli/**", "!**/internal/lake/**", "!$test"]
          deny:
            - { pkg: instep/internal/lake, desc: only the command line imports an engine }
        the-vocabulary-imports-no-core:
          files: ["**/internal/{change,schema,config,check,wait,files,s3,liveness}/**"]
          deny:
            - { pkg: instep/internal/migrate, desc: the cores import these and not the reverse }
            - { pkg: instep/internal/replicate, desc: the cores import these and not the reverse }
        schema-imports-nothing:
          files: ["**/internal/schema/**", "!$test"]
          deny:
            - { pkg: instep/, desc: everything else imports schema }
        nothing-imports-the-cli:
          files: ["**/internal/**"]
          deny:
            - { pkg: instep/internal/cli$, desc: only main imports the command line }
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
