package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"instep/internal/testdb"
)

// TestSilence puts proxies before a command's servers, which then lose all that is sent. Its cases
// spend most of a minute waiting, so they run at once and share one place among the parallel tests.
func TestSilence(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	for _, from := range []string{"postgres18", "mysql"} {
		cases.Go(func() {
			t.Run("run from "+from, func(t *testing.T) { testSilentRun(t, from, (*testdb.Proxy).Silence) })
		})
		cases.Go(func() { t.Run("apply on "+from, func(t *testing.T) { testSilentApply(t, from) }) })
	}
	cases.Go(func() {
		t.Run("frozen copies", func(t *testing.T) { testSilentRun(t, "postgres15", (*testdb.Proxy).Freeze) })
	})
}

var loopback = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// proxied puts a proxy before each server that a text names.
func proxied(t *testing.T, text string, relays func() (requests, replies testdb.Relay)) (_ string, proxies []*testdb.Proxy) {
	text = loopback.ReplaceAllStringFunc(text, func(server string) string {
		proxy, err := testdb.StartProxy(t.Context(), server, relays)
		must(t, err)
		t.Cleanup(proxy.Close)
		proxies = append(proxies, proxy)
		return proxy.Addr
	})
	return text, proxies
}

func routeWithTable(t *testing.T, plan itinerary) *route {
	r, err := newRoute(t.Context(), plan)
	must(t, err)
	t.Cleanup(r.close)
	must(t, r.exec("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)"))
	return r
}

func testSilentRun(t *testing.T, from string, fail func(*testdb.Proxy)) {
	r, dir := routeWithTable(t, itinerary{from: from, to: []string{"clickhouse", "postgres"}}), t.TempDir()
	must(t, r.writePipelineFile(dir, pipelineFile{name: "p"}))
	text, err := os.ReadFile(filepath.Join(dir, "p.yaml"))
	must(t, err)
	pipeline, proxies := proxied(t, string(text), nil)
	must(t, os.WriteFile(filepath.Join(dir, "p.yaml"), []byte(pipeline), 0o600))
	listen, err := testdb.FreeAddress(t.Context())
	must(t, err)
	run, err := r.start(dir, "run", "p.yaml", "--json", "--listen", listen)
	must(t, err)
	awaitHealth := func(status int) {
		t.Helper()
		if err := eventually("/healthz to answer "+http.StatusText(status), func() (bool, error) { return health(t, listen) == status, nil }); err != nil {
			t.Fatalf("%v:\n%s", err, run)
		}
	}
	awaitHealth(http.StatusOK)
	must(t, r.becomesSame(r.name+"_p"))

	frozen := strings.Contains(t.Name(), "frozen")
	if frozen {
		proxies = proxies[1:] // the source's goes on
	}
	for _, proxy := range proxies {
		fail(proxy)
	}
	began := time.Now()
	must(t, r.exec("INSERT INTO t VALUES (2, 2)"))
	if frozen {
		awaitHealth(http.StatusServiceUnavailable)
		t.Logf("/healthz showed it after %s", time.Since(began))
		for _, proxy := range proxies {
			proxy.Thaw()
		}
	}
	if err := r.becomesSame(r.name + "_p"); err != nil {
		t.Fatalf("%v:\n%s", err, run)
	}
	awaitHealth(http.StatusOK)
	t.Logf("the copies were right again after %s", time.Since(began))
}

func health(t *testing.T, address string) int {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/healthz", nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0 // it is not listening yet
	}
	must(t, response.Body.Close())
	return response.StatusCode
}

// The connections that die hold the apply's claim, which their replacements must get.
func testSilentApply(t *testing.T, from string) {
	r := routeWithTable(t, itinerary{from: from, ownSource: from == "mysql"}) // there, all databases share a journal
	target, proxies := proxied(t, r.origin.url(), nil)
	change := "ALTER TABLE t ALTER v TYPE bigint"
	if from == "mysql" {
		change = "ALTER TABLE t MODIFY v bigint"
	}
	apply, err := r.start("", "apply", target, "--json", "--hold", "--rebuild", "-e", change)
	must(t, err)
	must(t, apply.await(regexp.MustCompile(`"phase":"holding"`)))
	proxies[0].Silence()
	began := time.Now()
	must(t, apply.await(regexp.MustCompile(`(?s)reconnecting.*"phase":"holding"`)))
	t.Logf("it was holding again after %s", time.Since(began))
	cutover, err := r.start("", "cutover", r.origin.url())
	must(t, err)
	must(t, cutover.succeeds())
	must(t, apply.succeeds())
}
