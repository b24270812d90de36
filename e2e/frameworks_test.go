package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"instep/internal/migrate"
)

// TestFrameworks runs real frameworks through exec under live writes, and plainly on a twin.
func TestFrameworks(t *testing.T) {
	t.Parallel()
	type pairing struct {
		framework framework
		server    frameworkServer
	}
	pairings := []pairing{{django, postgresServer("18")}, {django, mysqlServer(usual)}, {alembic, postgresServer("15")}}
	if everything {
		pairings = nil
		for _, f := range frameworks {
			pairings = append(pairings, pairing{f, postgresServer("18")}, pairing{f, postgresServer("15")})
			for _, v := range variants {
				pairings = append(pairings, pairing{f, mysqlServer(v)})
			}
		}
	}
	for _, p := range pairings {
		t.Run(p.framework.name+"/"+p.server.name, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, p.framework, p.server)
			d.ignoreDatabaseURL()
			d.migrate(d.framework.forward, forwardChanges...)
			d.migrate(d.framework.back, quantityToInteger)
			d.migrateWithKills()
		})
	}
}

// TestFrameworksBackward undoes a whole history, which narrows the referenced key.
func TestFrameworksBackward(t *testing.T) {
	if !everything {
		t.Skip("it runs with INSTEP_TEST_ALL")
	}
	t.Parallel()
	for _, f := range frameworks {
		for _, server := range []frameworkServer{postgresServer("18"), mysqlServer(usual)} {
			t.Run(f.name+"/"+server.name, func(t *testing.T) {
				t.Parallel()
				d := newDeployment(t, f, server)
				d.migrate(f.forward, forwardChanges...)
				d.migrate(f.backToFirst, quantityToInteger, `customers\W.*\Wid\W.*int`)
				d.migrate(f.forward, forwardChanges...)
			})
		}
	}
}

// TestFrameworksKilledAtEachStatement is for the servers on which a kill leaves a migration half done.
// Django finds the foreign keys that it drops and adds back by the catalog, which then no longer has them.
func TestFrameworksKilledAtEachStatement(t *testing.T) {
	if !everything {
		t.Skip("it runs with INSTEP_TEST_ALL")
	}
	t.Parallel()
	mariaDB := variant{"mariadb", "triggers"}
	knex := knex
	knex.forgetTimes += ", batch = 1" // each of its runs is a batch
	for _, c := range []struct {
		framework framework
		variant   variant
	}{{django, usual}, {django, mariaDB}, {alembic, mariaDB}, {rails, mariaDB}, {knex, mariaDB}} {
		t.Run(c.framework.name+"/"+c.variant.String(), func(t *testing.T) {
			t.Parallel()
			newDeployment(t, c.framework, mysqlServer(c.variant)).migrateWithAKillAtEachHold()
		})
	}
}

// TestFrameworksEveryday adds six migrations of other common kinds. The last makes an index, and then rows in code.
func TestFrameworksEveryday(t *testing.T) {
	if !everything {
		t.Skip("it runs with INSTEP_TEST_ALL")
	}
	t.Parallel()
	for _, f := range []framework{django, rails} {
		for _, server := range []frameworkServer{postgresServer("18"), mysqlServer(usual), mysqlServer(variant{"mariadb", "triggers"})} {
			t.Run(f.name+"/"+server.name, func(t *testing.T) {
				t.Parallel()
				d := newDeployment(t, f, server)
				d.project.runPlainly(t, d.source, f.forward)
				d.project.runPlainly(t, d.twin, f.forward)
				must(t, os.CopyFS(d.project.dir, os.DirFS(filepath.Join("testdata/frameworks/everyday", f.name))))
				d.migrate(f.forward, `unique`, `\(\W?status\W.*quantity`, `orders_quantity_positive`)
			})
		}
	}
}

// TestFrameworksInOneTransaction leaves Alembic and Knex at their default. The data migration then needs rows
// that are not yet migrated, so the run must fail whole, and name the setting, which must help.
func TestFrameworksInOneTransaction(t *testing.T) {
	if !everything {
		t.Skip("it runs with INSTEP_TEST_ALL")
	}
	t.Parallel()
	for _, c := range []struct {
		framework        framework
		without          []snippet
		forward, setting string
	}{
		{alembic, []snippet{alembicTransactions}, alembic.forward, "transaction_per_migration"},
		{knex, nil, "migrate:latest", "--disable-transactions"},
	} {
		t.Run(c.framework.name, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, c.framework, postgresServer("18"))
			d.startWriters()
			d.fails(c.framework.checkOut(t, c.without...).startExec(t, d.source, c.forward), c.setting)
			must(t, d.twins.stopWriters())
			d.compare()
			d.migrate(c.framework.forward, forwardChanges...)
		})
	}
}

// These patterns find the slow statements, in the words of any framework on any server.
const (
	quantityToDecimal = `quantity\W.*(numeric|decimal)`
	quantityToInteger = `quantity\W.*int`
)

var forwardChanges = []string{
	`foreign key ?\(\W?referrer_id`,
	`(index|key) .*\(\W?referrer_id`,
	`status\W.*not null`,
	`customers\W.*\Wid\W.*bigint`,
	`customer_id\W.*bigint`,
	quantityToDecimal,
}

// deployment is a project whose first migration has been applied to a source and its twin, with rows in their tables.
type deployment struct {
	t            *testing.T
	framework    framework
	project      project
	server       frameworkServer
	twins        twins
	source, twin *url.URL
}

func newDeployment(t *testing.T, f framework, server frameworkServer) *deployment {
	d := &deployment{t: t, framework: f, project: f.checkOut(t), server: server, twins: server.start(t)}
	d.source, d.twin = d.twins.urls()
	must(t, d.startExec(f.first).succeeds())
	d.project.runPlainly(t, d.twin, f.first)
	must(t, d.twins.both(server.script(t, "rows")))
	return d
}

func (d *deployment) startExec(arguments string, flags ...string) *process {
	return d.project.startExec(d.t, d.source, arguments, slices.Concat(d.twins.flags(), flags)...)
}

func (d *deployment) startWriters() {
	d.t.Helper()
	must(d.t, d.twins.startWriters(d.server.script(d.t, "writes")))
}

func (d *deployment) compare() {
	d.t.Helper()
	if d.framework.forgetTimes != "" {
		must(d.t, d.twins.both(d.framework.forgetTimes))
	}
	must(d.t, d.twins.sameAsTwin())
}

// repeatOnTwin ends the writes first. None of them depends on which side of a migration it falls.
func (d *deployment) repeatOnTwin(arguments string) {
	d.t.Helper()
	must(d.t, d.twins.stopWriters())
	d.project.runPlainly(d.t, d.twin, arguments)
	d.compare()
}

func (d *deployment) fails(p *process, message string) {
	d.t.Helper()
	status, err := p.wait()
	must(d.t, err)
	if status == 0 || !strings.Contains(p.String(), message) {
		d.t.Fatalf("exec was to fail and name %s, and exited with %d:\n%s", message, status, p)
	}
}

// migrate runs a command under writes. Each pattern must find a statement that went online.
func (d *deployment) migrate(arguments string, slow ...string) {
	d.t.Helper()
	d.t.Log(arguments)
	d.startWriters()
	p := d.startExec(arguments)
	must(d.t, p.succeeds())
	for _, pattern := range slow {
		if err := wentOnline(eventsOf(p), pattern); err != nil {
			d.t.Error(err)
		}
	}
	d.repeatOnTwin(arguments)
}

// ignoreDatabaseURL runs the project without its recipe, so that it heads straight for the server.
func (d *deployment) ignoreDatabaseURL() {
	stock := d.framework.checkOut(d.t, d.framework.recipe)
	if d.framework.name == rails.name && d.server.dialect == "postgres" { // there it needs no recipe
		must(d.t, stock.startExec(d.t, d.source, "bin/rails db:migrate:status").succeeds())
		return
	}
	d.fails(stock.startExec(d.t, d.source, d.framework.forward), "DATABASE_URL")
	d.compare()
}

// migrateWithKills applies the last migration with one command, again and again. A hold keeps its rebuild from ending before a kill.
func (d *deployment) migrateWithKills() {
	killInstep := func(p *process) { p.kill() }
	d.startWriters()
	kills := []struct {
		victim string
		kill   func(*process)
		at     migrate.Phase
	}{
		{"instep", killInstep, migrate.Copying},
		{"the child", d.killChild, migrate.Holding},
		{"instep", killInstep, migrate.Holding},
	}
	if !everything {
		kills = kills[1:]
	}
	copied := false
	start := func(until migrate.Phase) *process {
		p := d.startExec(d.framework.forward, "--hold", "--chunk-rows=500")
		must(d.t, awaitPhase(p, until))
		if copied && reached(eventsOf(p), migrate.Copying) {
			d.t.Errorf("the table was copied again:\n%s", p)
		}
		copied = until == migrate.Holding
		return p
	}
	for _, k := range kills {
		d.t.Logf("SIGKILL of %s while %s", k.victim, k.at)
		k.kill(start(k.at))
		must(d.t, d.twins.awaitWrites())
		d.unlock()
	}
	p := start(migrate.Holding)
	d.cutOver()
	must(d.t, p.succeeds())
	d.repeatOnTwin(d.framework.forward)
}

// migrateWithAKillAtEachHold gives each cutover while nothing runs, so that the next run ends that statement and is held at another.
func (d *deployment) migrateWithAKillAtEachHold() {
	d.startWriters()
	held := 0
	last := ""
	for {
		p := d.startExec(d.framework.forward, "--hold")
		next := ""
		must(d.t, eventually("a hold or the end", func() (bool, error) {
			for _, event := range eventsOf(p) {
				if event.Phase == migrate.Holding && event.SQL != last {
					next = event.SQL
				}
			}
			return next != "" || p.hasExited(), nil
		}))
		if next == "" {
			must(d.t, p.succeeds())
			break
		}
		d.t.Log("SIGKILL at", next)
		held++
		last = next
		p.kill()
		d.unlock()
		d.cutOver()
	}
	if held < len(forwardChanges) {
		d.t.Errorf("only %d statements were held", held)
	}
	d.repeatOnTwin(d.framework.forward)
}

func (d *deployment) cutOver() {
	d.t.Helper()
	cutover, err := startProcess(d.t.Context(), "", nil, "cutover", d.source.String())
	must(d.t, err)
	must(d.t, cutover.succeeds())
}

func (d *deployment) unlock() {
	d.t.Helper()
	if d.framework.unlock != "" {
		must(d.t, d.startExec(d.framework.unlock).succeeds())
		d.project.runPlainly(d.t, d.twin, d.framework.unlock) // it numbers the lock's row anew
	}
}

// killChild expects exec to exit as a shell would.
func (d *deployment) killChild(p *process) {
	must(d.t, killByPIDFile(filepath.Join(d.project.dir, pidFile)))
	status, err := p.wait()
	must(d.t, err)
	if want := 128 + int(syscall.SIGKILL); status != want {
		d.t.Errorf("exec exited with %d, not %d:\n%s", status, want, p)
	}
}

// eventsOf picks exec's events from its standard error, which the child shares.
func eventsOf(p *process) (events []migrate.Event) {
	for line := range strings.Lines(p.stderr.String()) {
		var event migrate.Event
		if json.Unmarshal([]byte(line), &event) == nil {
			events = append(events, event)
		}
	}
	return events
}

func reached(events []migrate.Event, phase migrate.Phase) bool {
	return slices.ContainsFunc(events, func(e migrate.Event) bool { return e.Phase == phase })
}

func awaitPhase(p *process, phase migrate.Phase) error {
	err := eventually("the phase "+string(phase), func() (bool, error) {
		if p.hasExited() {
			return false, errors.New("exec exited before the phase " + string(phase))
		}
		return reached(eventsOf(p), phase), nil
	})
	if err != nil {
		return fmt.Errorf("%w:\n%s", err, p)
	}
	return nil
}

// wentOnline checks that a statement of the pattern was carried out beside the writers, and that none blocked them.
func wentOnline(events []migrate.Event, pattern string) error {
	statement := regexp.MustCompile(`(?is)^\s*(alter|create) .*` + pattern)
	online := []migrate.Method{migrate.Concurrent, migrate.InPlace, migrate.Rebuild}
	found := false
	var planned strings.Builder
	for _, event := range events {
		if event.Plan == nil {
			continue
		}
		for _, step := range event.Plan.Steps {
			fmt.Fprintf(&planned, "\n%s: %s", step.Method, step.SQL)
			if !statement.MatchString(step.SQL) {
				continue
			}
			if step.Blocking {
				return fmt.Errorf("this blocked the writers: %s", step.SQL)
			}
			found = found || slices.Contains(online, step.Method)
		}
	}
	if !found {
		return fmt.Errorf("no statement like %s went online. These were planned:%s", pattern, &planned)
	}
	return nil
}
