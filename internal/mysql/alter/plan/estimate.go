package plan

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// estimator says how many rows DML handles while it holds locks. InnoDB locks every row that a write reads,
// and not only those that it changes.
type estimator struct {
	db      *mysql.DB
	preview *preview

	tables    map[string][]string         // by schema
	functions []string                    // the stored ones, in lower case; nil until read
	renamed   map[syntax.Name]syntax.Name // the present name of each table that the script has renamed so far
}

func newEstimator(db *mysql.DB, v *preview) *estimator {
	return &estimator{db: db, preview: v, tables: map[string][]string{}, renamed: map[syntax.Name]syntax.Name{}}
}

// follow takes note of the tables that a unit renames.
func (e *estimator) follow(u script.Unit) {
	if u.Kind != syntax.DDL {
		return
	}
	rename := func(from, to syntax.Name) { e.renamed[e.db.Fold(to)] = e.presentName(from) }
	if u.Alter != nil {
		rename(u.Alter.Table, u.Alter.NewName())
	} else if ts := u.Parts[0].Tokens(); ts.HasPrefix("RENAME") {
		refs, _ := syntax.TableRefs(ts, u.Parts[0].Schema)
		for pair := range slices.Chunk(refs, 2) {
			rename(pair[0].Name, pair[len(pair)-1].Name)
		}
	}
}

func (e *estimator) presentName(name syntax.Name) syntax.Name {
	if present, ok := e.renamed[e.db.Fold(name)]; ok {
		return present
	}
	return e.db.Fold(name)
}

// rowsUnderLocks adds up a unit's statements, from the first that takes locks. It gives the parts to the preview as it goes.
func (e *estimator) rowsUnderLocks(ctx context.Context, u script.Unit) (total int64, err error) {
	locked := false
	for _, p := range u.Parts {
		ts := p.Tokens()
		if ts.HasPrefix("SET", "STATEMENT") {
			ts = ts[ts.Find("FOR")+1:]
		}
		locked = locked || p.Kind == syntax.DML && takesLocks(ts)
		if locked && p.Kind == syntax.DML {
			rows, err := e.rows(ctx, ts, p.Schema)
			if err != nil {
				return 0, err
			}
			total += rows
		}
		e.preview.follow(p, ts)
	}
	return total, nil
}

func writes(ts syntax.Tokens) bool {
	if ts.HasPrefix("WITH") {
		return ts.Find("UPDATE") >= 0 || ts.Find("DELETE") >= 0
	}
	return ts.At(0).IsAny("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD")
}

func takesLocks(ts syntax.Tokens) bool {
	if writes(ts) {
		return true
	}
	for i := range ts {
		if rest := ts[i:]; rest.HasPrefix("FOR", "UPDATE") || rest.HasPrefix("FOR", "SHARE") || rest.HasPrefix("IN", "SHARE", "MODE") {
			return true
		}
	}
	return false
}

// rows estimates one statement. The server may be unable to explain it, since it can name what an earlier statement
// is yet to make. Then the query in it is tried, and at last it counts as reading the largest table that it names.
func (e *estimator) rows(ctx context.Context, ts syntax.Tokens, schema string) (int64, error) {
	switch {
	case ts.At(0).IsAny("INSERT", "REPLACE") && !ts.Contains("SELECT", "TABLE"):
		return e.listedRows(ctx, ts, schema)
	case !ts.At(0).IsAny("INSERT", "REPLACE", "UPDATE", "DELETE", "SELECT", "WITH", "TABLE", "("):
		return 0, nil
	}
	if slices.ContainsFunc(ts.Names(schema), func(name syntax.Name) bool { return e.presentName(name) != e.db.Fold(name) }) {
		return e.largestTable(ctx, ts, schema)
	}
	plan, err := e.explain(ctx, ts, schema)
	if err != nil {
		return 0, err
	}
	if plan == nil {
		return e.largestTable(ctx, ts, schema)
	}
	rows := examined(plan)
	if limit, ok := limitOf(ts); ok && stopsEarly(plan, ts) {
		rows = min(rows, limit)
	}
	return rows, nil
}

// explain returns nil if the server gives no plan that can be trusted.
func (e *estimator) explain(ctx context.Context, ts syntax.Tokens, schema string) (plan []mysql.Row, err error) {
	// No row matches a variable that has no value yet.
	for i, t := range ts {
		if !isVariable(t) || ts.At(i-1).Is("INTO") {
			continue
		}
		_, known, err := e.preview.value(ctx, ts[i:i+1])
		if !known {
			return nil, err
		}
	}
	calls, err := e.callsFunction(ctx, ts)
	if err != nil {
		return nil, err
	}
	if !calls && writes(ts) {
		plan, err = e.preview.explain(ctx, schema, ts.String(), true)
	}
	if query := queryOf(ts); plan == nil && err == nil && query != "" {
		return e.preview.explain(ctx, schema, query, false)
	}
	return plan, err
}

// callsFunction reports whether a statement may call a function with effects, which EXPLAIN might run.
func (e *estimator) callsFunction(ctx context.Context, ts syntax.Tokens) (bool, error) {
	if e.functions == nil {
		rows, err := e.db.Query(ctx, "SELECT DISTINCT LOWER(routine_name) FROM information_schema.routines WHERE routine_type = 'FUNCTION'")
		if err != nil {
			return false, err
		}
		e.functions = []string{"nextval", "setval", "next"} // of MariaDB's sequences
		for _, row := range rows {
			e.functions = append(e.functions, row.Text(0))
		}
	}
	return slices.ContainsFunc(ts, func(t syntax.Token) bool {
		return t.IsName() && slices.Contains(e.functions, strings.ToLower(t.Value()))
	}), nil
}

// queryOf gives a query that reads the rows which a statement does, or "".
func queryOf(ts syntax.Tokens) string {
	switch {
	case ts.HasPrefix("UPDATE") && ts.Find("SET") > 0:
		end := len(ts)
		for _, word := range []string{"LIMIT", "ORDER", "WHERE"} {
			if at := ts.Find(word); at >= 0 {
				end = at
			}
		}
		return "SELECT * FROM " + ts[1:ts.Find("SET")].Skip("LOW_PRIORITY").Skip("IGNORE").String() + " " + ts[end:].String()
	case ts.HasPrefix("DELETE") && ts.Find("FROM") > 0 && ts.Find("USING") < 0:
		return "SELECT * " + ts[ts.Find("FROM"):].String()
	case ts.At(0).IsAny("INSERT", "REPLACE") && ts.Find("SELECT") > 0:
		if at := ts.Find("ON", "DUPLICATE"); at >= 0 {
			ts = ts[:at]
		}
		return ts.From(max(ts.Find("SELECT"), 0)).String()
	case writes(ts):
		return ""
	}
	return ts.String()
}

// examined returns the most rows that one step of a plan reads, over all the rows that the steps before it in its join pass on.
func examined(plan []mysql.Row) int64 {
	const ceiling = 1e15 // so that sums of these cannot overflow
	passed := map[string]float64{}
	var most float64
	for _, step := range plan {
		id, rows, filtered := step.Index("id"), step.Index("rows"), step.Index("filtered")
		if min(id, rows, filtered) < 0 || step.IsNull(rows) {
			continue
		}
		read := max(passed[step.Text(id)], 1) * float64(step.Int(rows))
		most = max(most, read)
		percent, err := strconv.ParseFloat(step.Text(filtered), 64)
		if err != nil {
			percent = 100
		}
		passed[step.Text(id)] = read * percent / 100
	}
	return int64(math.Min(most, ceiling))
}

func limitOf(ts syntax.Tokens) (int64, bool) {
	n, err := strconv.ParseInt(ts.At(len(ts)-1).Text, 10, 64)
	return n, err == nil && ts.At(len(ts)-2).Is("LIMIT")
}

// stopsEarly reports whether a LIMIT ends the reading: there is one table, nothing to sort or group, and no scan for matches.
func stopsEarly(plan []mysql.Row, ts syntax.Tokens) bool {
	plan = slices.DeleteFunc(slices.Clone(plan), func(step mysql.Row) bool { return step.IsNull(step.Index("rows")) })
	if len(plan) != 1 || strings.Contains(plan[0].Text(plan[0].Index("Extra")), "filesort") || ts.Find("GROUP") >= 0 {
		return false
	}
	access := plan[0].Text(plan[0].Index("type"))
	return ts.Find("WHERE") < 0 || access == "range" || access == "ref"
}

// listedRows counts the rows of an INSERT ... VALUES, unless the script itself makes its table.
func (e *estimator) listedRows(ctx context.Context, ts syntax.Tokens, schema string) (int64, error) {
	at := max(ts.Find("VALUES"), ts.Find("VALUE"))
	if at < 0 {
		return 1, nil
	}
	existing, err := e.existing(ctx, ts[:at], schema)
	if existing == nil {
		return 0, err
	}
	return int64(len(ts[at:].List())), nil
}

func (e *estimator) largestTable(ctx context.Context, ts syntax.Tokens, schema string) (rows int64, err error) {
	names, err := e.existing(ctx, ts, schema)
	if err != nil {
		return 0, err
	}
	for _, name := range names {
		t, err := e.db.Table(ctx, name)
		if err != nil {
			return 0, err
		}
		if t != nil {
			rows = max(rows, t.Rows)
		}
	}
	return rows, nil
}

// existing returns the tables that the tokens may name, under their present names.
func (e *estimator) existing(ctx context.Context, ts syntax.Tokens, schema string) (tables []syntax.Name, err error) {
	for _, name := range ts.Names(schema) {
		name = e.presentName(name)
		if _, listed := e.tables[name.Schema]; !listed {
			e.tables[name.Schema], err = e.db.TableNames(ctx, name.Schema)
			if err != nil {
				return nil, err
			}
		}
		if slices.Contains(e.tables[name.Schema], name.Name) {
			tables = append(tables, name)
		}
	}
	return tables, nil
}
