package plan

import (
	"context"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

// Shadows is how a transaction's shadows are made. It is not stored: the journal gets the result.
type Shadows struct {
	// Tables still lack their queries and their indexes, which are read back once the Setup has run.
	Tables []Rebuild
	Views  []Views // of each table
	// Setup makes the shadows, in one transaction of a session that has only the script's earlier settings.
	Setup []SetupStep
	// ViewSchema has the views, and goes with them. HiddenSchema is where the script's new types and
	// functions wait for the commit, which must drop it after the statement at End.
	ViewSchema, HiddenSchema string
	End                      int
}

// SetupStep is a statement of the set-up.
type SetupStep struct {
	SQL string
	// Object is nil, unless the step repeats the script's statement at Place, because a shadow needs its
	// object. That is then hidden, or gets its name back.
	Object *rehearsal.Object
	Place  int

	isSetting, isView bool
}

// RefusingFunction is the one in the hidden schema that fails with the SQLSTATE and the message that it is given.
const RefusingFunction = "instep_refuse"

// setupWriter collects the set-up, in the order of the script.
type setupWriter struct {
	rehearsal     *rehearsal.Rehearsal
	views, hidden string
	// tables are those that get a shadow.
	tables []uint32
	steps  []SetupStep
	// hasSchemas and canRefuse say what the rehearsal has been given.
	hasSchemas, canRefuse bool
}

func newSetupWriter(r *rehearsal.Rehearsal) *setupWriter {
	return &setupWriter{rehearsal: r, views: r.Clones.Prefix() + "views", hidden: r.Clones.Prefix() + "hidden"}
}

func (w *setupWriter) add(sql string) { w.steps = append(w.steps, SetupStep{SQL: sql}) }

// addView also makes the views in the rehearsal, so that the server judges them.
func (w *setupWriter) addView(ctx context.Context, statements ...string) error {
	if !w.hasSchemas {
		w.hasSchemas = true
		statements = slices.Concat([]string{"CREATE SCHEMA " + w.views, "CREATE SCHEMA " + w.hidden}, statements)
	}
	for _, sql := range statements {
		w.steps = append(w.steps, SetupStep{SQL: sql, isView: true})
	}
	return postgres.ExecAll(ctx, w.rehearsal.Conn, statements...)
}

func (w *setupWriter) refusingFunction(ctx context.Context) (name string, err error) {
	name = w.hidden + "." + RefusingFunction
	if !w.canRefuse {
		w.canRefuse = true
		err = w.addView(ctx, "CREATE FUNCTION "+name+"(text, text) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE USING ERRCODE = $1, MESSAGE = $2; END'")
	}
	return name, err
}

// follow takes each statement of the transaction.
func (w *setupWriter) follow(f *finding) {
	if sql := f.statement.Lasting(); sql != "" {
		w.steps = append(w.steps, SetupStep{SQL: sql, isSetting: true, Place: f.place})
	}
	for _, o := range f.objects {
		w.steps = append(w.steps, SetupStep{SQL: o.SQL, Object: &o, Place: f.place})
	}
}

func (w *setupWriter) hasObjects() bool {
	return slices.ContainsFunc(w.steps, func(step SetupStep) bool { return step.Object != nil })
}

// finish leaves out the objects that no shadow needs.
func (w *setupWriter) finish(ctx context.Context, t *Transaction, designers []*shadowDesigner) (*Shadows, error) {
	shadows := &Shadows{ViewSchema: w.views, HiddenSchema: w.hidden}
	for _, d := range designers {
		shadows.Tables = append(shadows.Tables, d.recipe)
		shadows.Views = append(shadows.Views, d.transform.views)
		shadows.End = max(shadows.End, d.span.end)
	}
	var all, views, later strings.Builder
	for _, step := range w.steps {
		if step.Object == nil && !step.isSetting {
			all.WriteString(step.SQL + "\n")
		}
		if step.isView {
			views.WriteString(step.SQL + "\n")
		}
	}
	for _, step := range slices.Backward(w.steps) {
		needed, refused := true, false
		switch o := step.Object; {
		case o != nil && o.Kind == rehearsal.NewExtension:
			needed = slices.ContainsFunc(t.Work.Extensions, func(e Extension) bool { return e.Create == o.SQL })
		case step.Place > shadows.End:
			needed = false
		case o == nil:
		case o.Kind == rehearsal.AlteredSequence:
			needed, refused = false, o.UsedBy(views.String())
		case o.Kind == rehearsal.Unprepared || o.Kind == rehearsal.UnpreparedFunction:
			needed, refused = false, o.UsedBy(all.String()) || o.UsedBy(later.String())
		default:
			needed = o.UsedBy(later.String())
		}
		if refused {
			return nil, earlierFile(t.Written.Statements[step.Place])
		}
		for _, d := range designers { // a replay would look for the object where it no longer is
			if needed && step.Object != nil && d.lastWrite != nil && step.Place < d.lastWrite.place {
				refusal := notOnline(d.lastWrite.statement, "it may write %s after a statement that the table's rebuild depends on", d.history.live.Root())
				refusal.WayOut = "move it before " + t.Written.Statements[step.Place].Origin
				return nil, refusal
			}
		}
		if needed {
			shadows.Setup = append(shadows.Setup, step)
			later.WriteString(step.SQL + "\n")
		}
	}
	slices.Reverse(shadows.Setup)
	// The rehearsal goes on with the next transaction.
	return shadows, postgres.ExecAll(ctx, w.rehearsal.Conn, "DROP SCHEMA "+w.views+", "+w.hidden+" CASCADE")
}

func earlierFile(st syntax.Statement) NotOnline {
	refusal := notOnline(st, "slow work may depend on it, and it cannot be done out of sight beforehand")
	refusal.WayOut = "if it need not commit together with the others, move it to an earlier file"
	return refusal
}
