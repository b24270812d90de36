package query

import (
	"cmp"
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// Class is what a statement needs if its transaction is rolled back and run again.
type Class int

// The classes.
const (
	// Transaction begins or ends one, or concerns a savepoint.
	Transaction Class = iota
	// Setting is a SET or a RESET.
	Setting
	// Session does nothing that a rollback takes back, as with SHOW or an advisory lock.
	Session
	// Catalog is a query of the catalog, or of no table, that changes nothing.
	Catalog
	// Rows reads or writes them.
	Rows
	// Definition is DDL, code, and all else that a transaction can repeat.
	Definition
	// Alone is DDL that cannot be in a transaction.
	Alone
	// Stream has data or state that is not in its text, as a COPY and a cursor do. It cannot be repeated.
	Stream
)

// Builtins are the names of the server's own functions.
type Builtins map[string]bool

// ReadBuiltins leaves out those that write.
func ReadBuiltins(ctx context.Context, q postgres.Querier) (Builtins, error) {
	names, err := postgres.Texts(ctx, q, `SELECT DISTINCT proname::text FROM pg_catalog.pg_proc
		WHERE pronamespace IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace) AND oid < 16384
		AND proname NOT IN ('nextval', 'setval', 'set_config', 'pg_notify', 'pg_logical_emit_message', 'lowrite') AND NOT starts_with(proname, 'lo_')`)
	builtins := Builtins{}
	for _, name := range names {
		builtins[name] = true
	}
	return builtins, err
}

// Classify returns a statement as a query without parameters.
func (b Builtins) Classify(st syntax.Statement) Query {
	return Query{Statement: st, Class: b.class(st)}
}

func (b Builtins) class(st syntax.Statement) Class {
	switch n := st.Node.Node.(type) {
	case *pg.Node_TransactionStmt:
		return Transaction
	case *pg.Node_VariableShowStmt, *pg.Node_DiscardStmt, *pg.Node_DeallocateStmt, *pg.Node_PrepareStmt, *pg.Node_LoadStmt, *pg.Node_CheckPointStmt:
		return Session
	case *pg.Node_CopyStmt, *pg.Node_DeclareCursorStmt, *pg.Node_FetchStmt, *pg.Node_ClosePortalStmt, *pg.Node_ExecuteStmt,
		*pg.Node_ExplainStmt, *pg.Node_ListenStmt, *pg.Node_UnlistenStmt:
		return Stream
	case *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt:
		return Rows
	case *pg.Node_SelectStmt:
		return b.classOfSelect(st, n.SelectStmt)
	}
	switch {
	case st.Kind() == syntax.Setting:
		return Setting
	case st.Kind() == syntax.Alone, st.Node.GetClusterStmt() != nil && len(st.Repacked()) == 0:
		return Alone
	}
	return Definition
}

func (b Builtins) classOfSelect(st syntax.Statement, query *pg.SelectStmt) Class {
	switch {
	case st.Kind() == syntax.Setting:
		return Setting
	case query.IntoClause != nil:
		return Definition
	case slices.ContainsFunc(Tables(st), func(table *pg.RangeVar) bool { return !OfCatalog(table) }):
		return Rows
	}
	class := Catalog
	for _, name := range calls(st) {
		switch {
		case !b[name]:
			return Rows
		case strings.Contains(name, "advisory"):
			class = Session
		}
	}
	return class
}

func calls(st syntax.Statement) (names []string) {
	for _, call := range syntax.Find[*pg.FuncCall](st.Node) {
		names = append(names, syntax.RelationOf(call.Funcname).Relname)
	}
	return names
}

// Tables returns the names in DML that mean a relation, and not a WITH query or an alias.
func Tables(st syntax.Statement) []*pg.RangeVar {
	var withQueries []string
	for _, with := range syntax.Find[*pg.CommonTableExpr](st.Node) {
		withQueries = append(withQueries, with.Ctename)
	}
	var locked []*pg.RangeVar
	for _, clause := range syntax.Find[*pg.LockingClause](st.Node) {
		locked = append(locked, syntax.Find[*pg.RangeVar](clause)...)
	}
	return slices.DeleteFunc(syntax.Find[*pg.RangeVar](st.Node), func(name *pg.RangeVar) bool {
		isWithQuery := name.Schemaname == "" && slices.Contains(withQueries, name.Relname) && name != Written(st)
		return isWithQuery || slices.Contains(locked, name)
	})
}

// Written returns the table of an INSERT, an UPDATE, a DELETE or a MERGE, or nil.
func Written(st syntax.Statement) *pg.RangeVar {
	return cmp.Or(st.Modified(), st.Node.GetInsertStmt().GetRelation(), st.Node.GetMergeStmt().GetRelation())
}

// OfCatalog reports whether a name is that of a table or a view of the catalog.
func OfCatalog(name *pg.RangeVar) bool {
	return name.Schemaname == "pg_catalog" || name.Schemaname == "information_schema" || name.Schemaname == "" && strings.HasPrefix(name.Relname, "pg_")
}

// Repeats reports whether DML should answer the same when it is run again. One that draws from a sequence need not.
func Repeats(st syntax.Statement) bool {
	ofSequence := func(name string) bool { return name == "nextval" || name == "setval" }
	return st.Node.GetSelectStmt() == nil || !slices.ContainsFunc(calls(st), ofSequence)
}

// Defines reports whether a statement is DDL that changes the catalog, as far as its text tells.
func (q Query) Defines() bool {
	n := q.Statement.Node
	leavesCatalog := q.Statement.RunsCode() || n.GetLockStmt() != nil || n.GetConstraintsSetStmt() != nil || n.GetNotifyStmt() != nil ||
		n.GetTruncateStmt() != nil || n.GetVacuumStmt() != nil || n.GetRefreshMatViewStmt() != nil
	return (q.Class == Definition || q.Class == Alone) && !leavesCatalog
}

// OnlyReads reports whether DML has no write and uses no sequence, as far as its text tells.
func (q Query) OnlyReads() bool {
	n := q.Statement.Node
	writes := len(syntax.Find[*pg.InsertStmt](n)) + len(syntax.Find[*pg.UpdateStmt](n)) + len(syntax.Find[*pg.DeleteStmt](n)) + len(syntax.Find[*pg.MergeStmt](n))
	return q.Class == Rows && writes == 0 && Repeats(q.Statement)
}

// KeepsSettings reports whether a statement is a SAVEPOINT or a RELEASE. A ROLLBACK TO takes settings back.
func (q Query) KeepsSettings() bool {
	kind := q.Statement.Node.GetTransactionStmt().GetKind()
	return kind == pg.TransactionStmtKind_TRANS_STMT_SAVEPOINT || kind == pg.TransactionStmtKind_TRANS_STMT_RELEASE
}
