package plan

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/mysql/alter/preflight"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// work is what the server's own ALTER does with the rows, cheapest first.
type work int

const (
	noWork        work = iota
	buildsIndexes      // beside the writers
	rewritesTable      // beside the writers
	blocksWriters
)

// firstLossyRewrite is the first MySQL whose rewrite of a table in place can lose a row beside writers
// (its bugs 113812 and 115608). The fix in 8.0.41 was incomplete, and no later one has been tested.
const firstLossyRewrite = 80027

// Failures are the ways in which a statement has been tried without success, so that it gets another.
type Failures struct {
	// Cheap says that the real table does not allow the cheap method that its empty copy did.
	Cheap bool
	// InPlace says that the server could not finish the change in place.
	InPlace bool
	// Rebuild is the obstacle that a rebuild has met among the rows.
	Rebuild error
}

// chooseCostly picks the method of a statement that must read the rows, or refuses it.
func (p *planner) chooseCostly(ctx context.Context, a *syntax.Alter, r *Rehearsal) error {
	obstacle := p.failed.Rebuild
	if obstacle == nil {
		obstacle = p.precheck(ctx, a, r)
	}
	if obstacle != nil && !spec.IsObstacle(obstacle) {
		return obstacle
	}
	r.CanRebuild = obstacle == nil
	inPlace, err := p.allowsInPlace(ctx, r)
	if err != nil {
		return err
	}
	flag := rebuildFlag(p.opts)
	lossy := r.work == rewritesTable && !p.db.IsMariaDB() && p.db.Version >= firstLossyRewrite
	switch {
	case r.CanRebuild && (!inPlace || p.opts.Rebuild):
	case r.CanRebuild && flag != "":
		r.why = flag + " was given, which the server's own work in place could not obey"
	case r.CanRebuild && lossy:
		r.why = "the server would rewrite the table, which in some versions of MySQL can lose a row beside writers"
	case r.CanRebuild:
		r.chooseInPlace("the server does it beside the writers, and faster than a rebuild")
	case inPlace && (flag == "" || p.opts.AllowBlocking):
		r.chooseInPlace("the server does it beside the writers, and a rebuild is impossible")
		r.lossy = lossy
	case inPlace:
		return fmt.Errorf("%w\n  without %s, or with --allow-blocking, the server does it in place: "+
			"writes go on, but it cannot be throttled and has no swap", obstacle, flag)
	default:
		return p.chooseBlocking(r, obstacle)
	}
	return nil
}

func (r *Rehearsal) chooseInPlace(why string) {
	r.choose(migrate.InPlace, why)
	r.Hints = onlineHints
}

// chooseBlocking has a statement run as written if the user allows that, and otherwise refuses it.
func (p *planner) chooseBlocking(r *Rehearsal, obstacle error) error {
	if !p.opts.AllowBlocking {
		return fmt.Errorf("%w\n  --allow-blocking runs it as written, and writes to the table wait until it ends", obstacle)
	}
	r.choose(migrate.AsWritten, "it has no online form, and blocking is allowed")
	r.blocking = true
	return nil
}

// checkOnlineForm fails for a unit that rewrites tables, but cannot be read as an Alter.
func checkOnlineForm(u script.Unit) error {
	if u.Kind != syntax.DDL {
		return nil
	}
	ts := u.Parts[0].Tokens()
	written, _ := syntax.TableRefs(ts, u.Parts[0].Schema)
	replacesIndex := ts.HasPrefix("CREATE", "OR") && ts.Find("TABLE") < 0
	switch {
	case ts.HasPrefix("OPTIMIZE"):
		return errors.New("this could block writes for long\n  write OPTIMIZE TABLE and one table in each statement, and it is done online")
	case len(written) > 0 && (ts.HasPrefix("ALTER") && !syntax.TogglesKeys(ts) || replacesIndex):
		return errors.New("this has no online form\n  write it without IGNORE, which deletes rows, and without OR REPLACE")
	}
	return nil
}

// allowsInPlace reports whether the server can do the work while the application writes.
func (p *planner) allowsInPlace(ctx context.Context, r *Rehearsal) (bool, error) {
	if p.failed.InPlace || r.work != buildsIndexes && r.work != rewritesTable {
		return false, nil
	}
	shared, err := preflight.SharesWrites(ctx, p.db)
	return !shared, err
}

// rebuildFlag names an option that only a rebuild can obey, or is "".
func rebuildFlag(opts migrate.Options) string {
	switch {
	case opts.Rebuild:
		return "--rebuild"
	case opts.Hold:
		return "--hold"
	case len(opts.Replicas) > 0:
		return "--replica"
	case len(opts.MaxLoad) > 0:
		return "--max-load"
	case opts.KeepOld:
		return "--keep-old"
	}
	return ""
}
