package e2e

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"instep/internal/testdb"
)

// origin is a pipeline's source: one database, which has the route's name.
type origin interface {
	url() string
	// spell turns the schemas "public." and "expected." of a test's text into the server's own.
	spell(text string) string
	tables() ([]sourceTable, error)
	// rows prints a table, in the forms that sourceColumn describes.
	rows(sourceTable) ([][]string, error)
}

// origins make a source on a route, and set its db.
var origins = map[string]func(*route) (origin, error){}

// sink is a kind of copy. A place is where one copy is kept: ROUTE_PIPELINE_COPY, as a database or a folder.
//
// To add a kind, write a file that adds it to sinks in its init. TestChanges then runs on it.
type sink interface {
	// copies names those that a pipeline gets. No other sink may use the names, and they have no
	// underscore. One that ends in "log" has that mode, and is not the first.
	copies() []string
	// url readies a place, and may be called again. With a striker, instep must reach the place in
	// such a way that the striker is told of each step.
	url(place string, via *striker) (string, error)
	// shapes describes the columns of each table that a reader sees, in whatever words the sink likes.
	shapes(place string) (map[string][]string, error)
	// shape is what shapes must say of a source's table.
	shape(place string, t sourceTable) (name string, columns []string)
	// rows prints a table, in the forms that sourceColumn describes. A log's come in order, and
	// each ends with its operation.
	rows(place string, t sourceTable) ([][]string, error)
	// nullArray is what rows prints for an array that is NULL in the source.
	nullArray() string
	// stored prints all that a place holds, its state and what readers do not see included.
	stored(place string) (string, error)
}

// sinks make a kind of copy on a route, and add to its cleanup.
var sinks = map[string]func(*route) (sink, error){}

func isLog(place string) bool { return strings.HasSuffix(place, "log") }

// itinerary says what a route is made of, by the names in origins and sinks.
type itinerary struct {
	// encoding and copyEncoding, if set, are those of a source and of a copy in Postgres.
	encoding, copyEncoding string

	from string
	to   []string
	// ownSource and ownCopies ask for servers that no other test uses. The source's gets the settings.
	ownSource, ownCopies bool
	settings             []string
	// pool has the other servers, if they are not those that all tests share.
	pool *sharedServers
}

// meets answers the conditions postgres, mysql (which MariaDB meets too), mariadb and "to SINK".
func (plan itinerary) meets(condition string) bool {
	if name, ok := strings.CutPrefix(condition, "to "); ok {
		return slices.Contains(plan.to, name)
	}
	return strings.HasPrefix(plan.from, condition) || condition == "mysql" && plan.from == "mariadb"
}

// route is a source database, and the places whose names begin with its name.
type route struct {
	itinerary
	ctx     context.Context
	name    string
	db      *sql.DB
	origin  origin
	sinks   []sink
	cleanup []func() // run last to first

	// The servers that scenarios steer, where the route has them.
	postgres   *testdb.Postgres
	mysql      *testdb.MySQL
	clickhouse *testdb.ClickHouse
}

var routes atomic.Int64

func newRoute(ctx context.Context, plan itinerary) (_ *route, err error) {
	r := &route{itinerary: plan, ctx: ctx, name: fmt.Sprintf("e2e%d", routes.Add(1))}
	r.origin, err = origins[plan.from](r)
	for i := 0; err == nil && i < len(plan.to); i++ {
		var s sink
		s, err = sinks[plan.to[i]](r)
		r.sinks = append(r.sinks, s)
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *route) close() {
	for _, clean := range slices.Backward(r.cleanup) {
		clean()
	}
	r.cleanup = nil
}

func (r *route) exec(statements string) error {
	if _, err := r.db.ExecContext(r.ctx, r.origin.spell(statements)); err != nil {
		return fmt.Errorf("%w in: %s", err, statements)
	}
	return nil
}

func (r *route) start(dir string, args ...string) (*process, error) {
	p, err := startProcess(r.ctx, dir, nil, args...)
	if err == nil {
		r.cleanup = append(r.cleanup, p.kill)
	}
	return p, err
}

// copies names those of each of the route's pipelines.
func (r *route) copies() (names []string) {
	for _, s := range r.sinks {
		names = append(names, s.copies()...)
	}
	return names
}

// awaitFollowing waits until a run has taken up each copy where it was.
func (r *route) awaitFollowing(run *process) error {
	for range r.copies() {
		if err := run.await(regexp.MustCompile("following from")); err != nil {
			return err
		}
	}
	return nil
}

func (r *route) sinkOf(place string) sink {
	name := place[strings.LastIndexByte(place, '_')+1:]
	return r.sinks[slices.IndexFunc(r.sinks, func(s sink) bool { return slices.Contains(s.copies(), name) })]
}

// pipelineFile is NAME.yaml: the pipeline ROUTE_NAME, with every copy of the route's sinks.
type pipelineFile struct {
	name   string
	source string // by default the route's
	// top and copy are further lines for the pipeline, and for each copy. Unless those mention
	// null_arrays, a copy in ClickHouse may store them as empty.
	top, copy []string
	via       *striker
}

func (r *route) writePipelineFile(dir string, p pipelineFile) error {
	if p.source == "" {
		p.source = r.origin.url()
	}
	text := fmt.Sprintf("name: %s_%s\nsource: %s\n%s\ncopies:\n", r.name, p.name, p.source, r.origin.spell(strings.Join(p.top, "\n")))
	for _, name := range r.copies() {
		place := r.name + "_" + p.name + "_" + name
		url, err := r.sinkOf(place).url(place, p.via)
		if err != nil {
			return err
		}
		mode := map[bool]string{false: "mirror", true: "log"}[isLog(place)]
		text += fmt.Sprintf("  %s:\n    url: %s\n    mode: %s\n    %s\n", name, url, mode, r.origin.spell(strings.Join(p.copy, "\n    ")))
		if strings.HasPrefix(url, "clickhouse:") && !strings.Contains(strings.Join(p.copy, ""), "null_arrays") {
			text += "    null_arrays: empty\n"
		}
	}
	return os.WriteFile(filepath.Join(dir, p.name+".yaml"), []byte(text), 0o600)
}

// queryer is a pool or a session.
type queryer interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// null stands for NULL among the texts of a row.
const null = `\N`

func queryTexts(ctx context.Context, db queryer, query string) ([][]string, error) {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return nil, fmt.Errorf("%w in: %s", err, query)
	}
	defer rows.Close()
	var all [][]string
	for rows.Next() {
		columns, _ := rows.Columns() // rows is open
		values := make([]sql.NullString, len(columns))
		targets := make([]any, len(columns))
		row := make([]string, len(columns))
		for i := range values {
			targets[i] = &values[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		for i, v := range values {
			row[i] = v.String
			if !v.Valid {
				row[i] = null
			}
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
