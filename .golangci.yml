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
    depguard:
      rules:
        cores-hold-no-sql:
          files: ["**/internal/migrate/**", "**/internal/replicate/**", "**/internal/change/**", "**/internal/schema/**"]
          deny:
            - { pkg: instep/internal/postgres, desc: engines import the cores and not the reverse }
            - { pkg: instep/internal/clickhouse, desc: engines import the cores and not the reverse }
            - { pkg: instep/internal/mysql, desc: engines import the cores and not the reverse }
            - { pkg: database/sql, desc: the cores hold no SQL }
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
