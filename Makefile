VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

# With a C compiler at hand, Go would build a C library that instep does not use.
export CGO_ENABLED = 0

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: build dist demo demo-mysql test test-quick soak fuzz lint bench bench-alter bench-pgalter bench-exec bench-replicate bench-lake bench-backup servers

build:
	CGO_ENABLED=0 go build -ldflags '-X instep/internal/cli.version=$(VERSION)' -o bin/instep ./cmd/instep

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		name=instep-$(VERSION)-$${platform%/*}-$${platform#*/}; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -trimpath -ldflags '-s -w -X instep/internal/cli.version=$(VERSION)' -o dist/$$name/instep ./cmd/instep; \
		mkdir dist/$$name/examples; \
		cp examples/shop.yaml examples/instep@.service dist/$$name/examples; \
		cp -R README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $$(command -v sha256sum || echo shasum -a 256) *.tar.gz >SHA256SUMS

demo:
	scripts/install-tools postgres 18
	scripts/install-tools clickhouse
	go run ./examples/demo/replicate

demo-mysql:
	scripts/install-tools mysql
	go run ./examples/demo/alter

test: servers
	@echo "INSTEP_TEST_SEED=$(or $(INSTEP_TEST_SEED),1)"
	go test -count=1 -timeout $(if $(INSTEP_TEST_ALL),6h,30m) $(TEST) ./...

# The packages whose tests import no server.
test-quick:
	@echo "INSTEP_TEST_SEED=$(or $(INSTEP_TEST_SEED),1)"
	@go test -short $(TEST) $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.TestImports}} {{.XTestImports}}{{end}}' ./... | \
		grep -v instep/internal/testdb | cut -d ' ' -f 1)

# As in: make soak SEEDS=7,100-199, or make soak FILES=testdata/chaos/failed/seed_7.txtar
soak: servers
	INSTEP_SOAK='$(if $(FILES),,$(or $(SEEDS),1-200))' INSTEP_SOAK_FILES='$(FILES)' go test -count=1 -timeout 0 -v -run '^TestChaos$$' ./e2e

# Each fuzzer in turn, for FUZZTIME.
fuzz:
	set -e; grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' internal | sed 's/:func / /' | while read -r file name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(or $(FUZZTIME),30s) "./$$(dirname $$file)"; \
	done

lint:
	$$(scripts/install-tools lint) run ./...

# One after the other, even under make -j. All take BENCH='-rounds N'.
bench:
	$(MAKE) bench-alter
	$(MAKE) bench-pgalter
	$(MAKE) bench-exec
	$(MAKE) bench-replicate
	$(MAKE) bench-backup
	$(MAKE) bench-lake

# Pass options as in: make bench-alter BENCH='-rows 100000 -rounds 1'
bench-alter:
	scripts/install-tools mysql
	scripts/install-tools mariadb percona
	go run ./bench/alter $(BENCH)
	go run ./bench/alter -mariadb $(BENCH)

bench-pgalter:
	scripts/install-tools postgres 18
	go run ./bench/pgalter $(BENCH)

# Pass options as in: make bench-exec BENCH='-servers postgres -parts alembic'
bench-exec:
	scripts/install-tools postgres 18
	scripts/install-tools mysql
	scripts/install-tools django
	go run ./bench/exec $(BENCH)

# Pass options as in: make bench-replicate BENCH='-parts backlog,lag -rounds 1'
bench-replicate:
	scripts/install-tools postgres 18
	scripts/install-tools clickhouse
	scripts/install-tools mysql
	go run ./bench/replicate $(BENCH)

bench-backup:
	scripts/install-tools clickhouse
	go run ./bench/backup $(BENCH)

bench-lake:
	scripts/install-tools postgres 18
	scripts/install-tools clickhouse
	scripts/install-tools pyiceberg
	go run ./bench/lake $(BENCH)

# Slony comes before Postgres, since it brings version 15.
servers:
	scripts/install-tools goose
	$(if $(INSTEP_TEST_ALL),scripts/install-tools dbmate)
	scripts/install-tools mariadb galera percona slony
	scripts/install-tools mysql
	scripts/install-tools postgres
	scripts/install-tools clickhouse
	scripts/install-tools seaweedfs
	scripts/install-tools pyiceberg
	scripts/install-tools django
	$(if $(INSTEP_TEST_ALL),scripts/install-tools rails)
	$(if $(INSTEP_TEST_ALL),scripts/install-tools knex)
