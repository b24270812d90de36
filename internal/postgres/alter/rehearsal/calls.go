package rehearsal

import (
	"cmp"
	"context"
	_ "embed"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

//go:embed sql/functions.sql
var functionsSQL string

// Calls are the users' functions that a statement calls, directly or through others.
type Calls struct {
	Names []string
	// UsesRows says how one of them may read or write a table, or is "".
	UsesRows string
	// Volatile says that one of them may change anything.
	Volatile bool
}

// function is a row of functions.sql.
type function struct {
	Immutable, Volatile, Readable bool
	Body                          string
}

// Calls reads the functions' bodies. It takes the word of one that is declared immutable.
func (r *Rehearsal) Calls(ctx context.Context, tree proto.Message) (c Calls, err error) {
	var queue []string
	for _, call := range syntax.Find[*pg.FuncCall](tree) {
		queue = append(queue, syntax.RelationOf(call.Funcname).Relname)
	}
	for i := 0; i < len(queue); i++ {
		name := queue[i]
		if slices.Contains(queue[:i], name) {
			continue
		}
		functions, err := postgres.Rows[function](ctx, r.Conn, functionsSQL, name)
		if err != nil {
			return c, postgres.Explained(err)
		}
		for _, f := range functions {
			uses := syntax.UsesOf(f.Body)
			for _, called := range uses.Called {
				queue = append(queue, called.Relname)
			}
			rows, err := r.rowsUsedBy(ctx, f, uses)
			if err != nil {
				return c, err
			}
			if rows != "" {
				c.UsesRows = cmp.Or(c.UsesRows, "it calls "+name+", which "+rows)
			}
			c.Names = append(c.Names, name)
			c.Volatile = c.Volatile || f.Volatile
		}
	}
	return c, nil
}

func (r *Rehearsal) rowsUsedBy(ctx context.Context, f function, uses syntax.Uses) (string, error) {
	switch {
	case f.Immutable:
		return "", nil
	case !f.Readable || syntax.Mentions(f.Body, "execute"):
		return "may use any table", nil
	case len(uses.Inserted)+len(uses.Updated)+len(uses.Deleted) > 0:
		return "writes " + slices.Concat(uses.Inserted, uses.Updated, uses.Deleted)[0].Relname, nil
	}
	for _, name := range uses.Read {
		relation, err := r.Clones.Resolve(ctx, name)
		if err != nil {
			return "", err
		}
		if relation.HasRows() || relation.Kind == "v" || relation.Kind == "f" || slices.Contains(r.script.unmade, name.Relname) {
			return "reads " + name.Relname, nil
		}
	}
	return "", nil
}
