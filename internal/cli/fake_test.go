package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"instep/internal/change"
	"instep/internal/check"
	"instep/internal/config"
	"instep/internal/engine"
	"instep/internal/engine/driver"
	"instep/internal/migrate"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// world is the servers behind the schemes fake:// (a database and a source) and store:// (a sink).
type world struct {
	// faults fail the step of that name.
	faults   map[string]error
	findings []check.Finding
	place    contract.Inspection
	// duringExecute is called in the middle of each statement.
	duringExecute func()

	mu        sync.Mutex
	runs      map[string]migrate.Run
	executed  []string
	options   migrate.Options // of the last plan
	addresses []string        // that were configured
	buckets   []string        // the sink's own option, of each copy that was configured
	open      int             // connections
}

func newWorld(t *testing.T) *world {
	w := &world{faults: map[string]error{}, runs: map[string]migrate.Run{}, duringExecute: func() {}}
	t.Cleanup(func() {
		if w.open != 0 {
			t.Errorf("%d connections were left open", w.open)
		}
	})
	return w
}

func (w *world) locked(work func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	work()
}

func (w *world) connect(step string) error {
	if err := w.faults[step]; err != nil {
		return err
	}
	w.locked(func() { w.open++ })
	return nil
}

func (w *world) disconnect() { w.locked(func() { w.open-- }) }

var bucketOption = config.TextOption("bucket")

// registry adds the fakes to the real engines, just as a new engine would be added.
func (w *world) registry() engine.Registry {
	database := driver.Database{
		Schemes:          []string{"fake"},
		DescribesChanges: true,
		Configure: func(p *config.Pipeline, _ driver.Trace) (migrate.Opener, error) {
			w.addresses = append(w.addresses, p.Source.Address)
			return func(context.Context) (migrate.Database, error) { return &fakeDatabase{w}, w.connect("source") }, nil
		},
	}
	source := driver.Source{
		Schemes: []string{"fake"},
		Configure: func(driver.SourceSpec) (driver.OpenSource, error) {
			return func(context.Context) (driver.SourceConn, error) { return &fakeSource{w: w}, w.connect("source") }, nil
		},
	}
	sink := driver.Sink{
		Name:    "a store",
		Schemes: []string{"store"},
		Options: []config.AnyOption{bucketOption},
		Configure: func(spec driver.SinkSpec) (driver.OpenSink, error) {
			w.addresses = append(w.addresses, spec.Copy.Target.Address)
			w.buckets = append(w.buckets, bucketOption.In(spec.Copy.Options))
			return func(context.Context) (driver.SinkConn, error) { return &fakeSink{w: w}, w.connect("sink") }, nil
		},
	}
	return engine.Registry{
		Databases: append(slices.Clone(engine.Builtin.Databases), database),
		Sources:   append(slices.Clone(engine.Builtin.Sources), source),
		Sinks:     append(slices.Clone(engine.Builtin.Sinks), sink),
	}
}

// fakeSource has no tables and no stream. A method that it only passes on panics.
type fakeSource struct {
	contract.Source
	w *world
}

func (s *fakeSource) Close()                     { s.w.disconnect() }
func (s *fakeSource) Lock(context.Context) error { return s.w.faults["lock"] }

func (s *fakeSource) Tables(context.Context) ([]change.Definition, error) { return nil, nil }

func (s *fakeSource) Check(context.Context) ([]check.Finding, error) { return s.w.findings, nil }

func (s *fakeSource) Inspect(context.Context, *change.Position) (contract.Inspection, error) {
	return s.w.place, nil
}

func (s *fakeSource) Detach(context.Context) ([]string, error) {
	if !s.w.place.Attached {
		return nil, nil
	}
	return []string{"dropped the slot"}, s.w.faults["detach"]
}

// fakeSink is a copy that has never been written. A method that it only passes on panics.
type fakeSink struct {
	contract.ViewSwitcher
	w *world
}

func (s *fakeSink) Close() { s.w.disconnect() }

func (s *fakeSink) Records(context.Context) (contract.Records, error) { return contract.Records{}, nil }

func (s *fakeSink) Check(context.Context) ([]check.Finding, error) {
	return []check.Finding{{Name: "the bucket can be written"}}, nil
}

// fakeDatabase keeps its journal in memory. Each line of SQL is a statement that rebuilds shop.t.
type fakeDatabase struct{ w *world }

func (d *fakeDatabase) Close()                          { d.w.disconnect() }
func (d *fakeDatabase) Journal() migrate.Journal        { return d }
func (d *fakeDatabase) Schema() string                  { return "shop" }
func (d *fakeDatabase) Severity(error) migrate.Severity { return migrate.Fatal }

func (d *fakeDatabase) Check(context.Context) ([]check.Finding, error) {
	return d.w.findings, d.w.faults["check"]
}

func (d *fakeDatabase) EndsInside(context.Context, string) (bool, error) { return false, nil }
func (d *fakeDatabase) Undo(context.Context, *migrate.Job) error         { return nil }

func (d *fakeDatabase) Claim(ctx context.Context, _ string, _ []string) (context.Context, error) {
	return ctx, d.w.faults["claim"]
}

func (d *fakeDatabase) Run(_ context.Context, id string) (found *migrate.Run, _ error) {
	d.w.locked(func() {
		if run, ok := d.w.runs[id]; ok {
			found = &run
		}
	})
	return found, nil
}

func (d *fakeDatabase) Unfinished(context.Context) (runs []*migrate.Run, _ error) {
	d.w.locked(func() {
		for _, run := range d.w.runs {
			if run.Status != migrate.Finished {
				runs = append(runs, &run)
			}
		}
	})
	return runs, d.w.faults["journal"]
}

func (d *fakeDatabase) Store(_ context.Context, run *migrate.Run) error {
	d.w.locked(func() { d.w.runs[run.ID] = *run })
	return d.w.faults["store"]
}

func (d *fakeDatabase) Forget(_ context.Context, id string) error {
	d.w.locked(func() { delete(d.w.runs, id) })
	return nil
}

func (d *fakeDatabase) update(id string, edit func(*migrate.Run)) error {
	d.w.locked(func() {
		run := d.w.runs[id]
		edit(&run)
		d.w.runs[id] = run
	})
	return nil
}

func (d *fakeDatabase) SaveInFlight(_ context.Context, id string, state []byte) error {
	return d.update(id, func(run *migrate.Run) { run.Position.InFlight = state })
}

func (d *fakeDatabase) SaveProgress(_ context.Context, id string, p migrate.Progress) error {
	return d.update(id, func(run *migrate.Run) { run.Progress = p })
}

func (d *fakeDatabase) Steer(_ context.Context, id string, command migrate.Command) error {
	return d.update(id, func(run *migrate.Run) { run.Controls = run.Controls.After(command) })
}

func (d *fakeDatabase) Controls(_ context.Context, id string) (controls migrate.Controls, _ error) {
	d.w.locked(func() { controls = d.w.runs[id].Controls })
	return controls, nil
}

func (d *fakeDatabase) Load(_ context.Context, sources []migrate.Source) (migrate.Script, error) {
	script := &fakeScript{db: d}
	digest := ""
	for _, source := range sources {
		for i, sql := range strings.Split(strings.TrimSpace(source.Text), "\n") {
			digest += sql
			origin := fmt.Sprintf("%s:%d", source.Name, i+1)
			script.statements = append(script.statements, migrate.Statement{Origin: origin, SQL: sql, Table: "shop.t", Digest: digest})
		}
		script.statements[len(script.statements)-1].EndsSource = true
	}
	return script, d.w.faults["load"]
}

type fakeScript struct {
	db         *fakeDatabase
	statements []migrate.Statement
}

func (s *fakeScript) Statements() []migrate.Statement { return s.statements }
func (s *fakeScript) Effect(int) migrate.Effect       { return migrate.Effect{Defines: true} }

func (s *fakeScript) Marks(context.Context, int) (migrate.Marks, error) {
	return migrate.Marks{"shop.t": {Born: "1", Shape: strings.Join(s.db.w.executed, ";")}}, nil
}

func (s *fakeScript) Plan(_ context.Context, run *migrate.Run, opts migrate.Options) ([]migrate.Step, error) {
	s.db.w.options = opts
	var steps []migrate.Step
	for _, st := range s.statements[run.Position.Done:] {
		step := migrate.Step{
			Origin: st.Origin, SQL: st.SQL, Table: st.Table, Method: migrate.Rebuild, Rows: 1200, ExtraDisk: 3 << 20, Commits: true,
			Why:     "the server would block reads and writes",
			Locks:   "brief",
			Changes: []migrate.Change{{Table: schema.Name{Schema: "shop", Table: "t"}}},
		}
		if strings.Contains(st.SQL, "DROP") {
			step.Drops = []string{"column c"}
		}
		steps = append(steps, step)
	}
	return steps, s.db.w.faults["plan"]
}

func (s *fakeScript) Execute(ctx context.Context, job *migrate.Job) error {
	w := s.db.w
	if err := job.Enter(ctx, migrate.Copying, 0, 1200); err != nil {
		return err
	}
	job.Throttle("a replica lags")
	job.Throttle("")
	w.duringExecute()
	job.Advance(1200, 1200)
	if err := job.Enter(ctx, migrate.Swapping, 0, 0); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := w.faults["execute"]; err != nil {
		return err
	}
	st := s.statements[job.Run.Position.Done]
	w.executed = append(w.executed, st.SQL)
	return s.db.update(job.Run.ID, func(run *migrate.Run) {
		run.Position = migrate.Position{Done: run.Position.Done + 1, Digest: st.Digest, Changed: true}
	})
}
