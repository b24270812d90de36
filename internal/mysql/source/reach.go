package source

import (
	"cmp"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/schema"
)

// reach is the names through which a statement may write to other tables than it names: those of
// views, of routines and of tables with triggers. They are in lower case and without their
// database, which errs on the safe side.
type reach struct {
	indirect map[string]bool
	// blind says of each database with copied tables whether its triggers are hidden from the account.
	blind map[string]bool
	// unsureUntil is up to where the catalog may have lost such objects since the stream's position.
	unsureUntil binlog.Position
}

func (st *stream) readReach() (*reach, error) {
	db := st.source.db
	rows, err := db.Query(st.ctx, "SELECT table_name FROM information_schema.views WHERE table_schema NOT IN ('sys', 'mysql')"+
		" UNION SELECT event_object_table FROM information_schema.triggers WHERE event_object_schema NOT IN ('sys', 'mysql')"+
		" UNION SELECT routine_name FROM information_schema.routines WHERE routine_schema NOT IN ('sys', 'mysql')")
	if err != nil {
		return nil, err
	}
	r := &reach{indirect: map[string]bool{}, blind: map[string]bool{}}
	for _, row := range rows {
		r.indirect[strings.ToLower(row.Text(0))] = true
	}
	grants, err := db.Grants(st.ctx)
	if err != nil {
		return nil, err
	}
	for name := range st.tables.byName {
		r.blind[name.Schema] = len(grants.Missing(name.Schema, "TRIGGER", "EXECUTE")) > 0
	}
	r.unsureUntil, err = st.ddlAhead()
	return r, err
}

// ddlAhead returns the end of the log, unless it is sure that there is no DDL between the stream and there.
func (st *stream) ddlAhead() (binlog.Position, error) {
	const mostRead = 32 << 20
	from := st.tx.name.end
	end, err := binlog.End(st.ctx, st.source.db)
	if err != nil || end.File != from.File || end.Offset > from.Offset+mostRead {
		return end, err
	}
	err = st.source.readSome(st.ctx, binlog.Start{Position: from}, func(e binlog.Event) error {
		if binlog.IsQuery(e.Type) {
			q, err := binlog.ParseQuery(e.Type, e.Body)
			if err != nil {
				return err
			}
			if s, err := st.read(q, e.Time()); err != nil || s.isDDL() {
				return cmp.Or(err, errEnough)
			}
		}
		if e.End.Before(end) {
			return nil
		}
		end = binlog.Position{}
		return errEnough
	})
	return end, err
}

// write handles a write that was logged as a statement, without its rows.
func (st *stream) write(s *statement, h change.Handler) (err error) {
	if st.reach == nil {
		st.reach, err = st.readReach()
		if err != nil {
			return err
		}
	}
	why := "a write was logged as a statement, without its rows (the session's binlog_format was not ROW): " + strings.ToUpper(s.tokens[0].Text) + " ..."
	var names []schema.Name
	for i := range s.tokens {
		if name, n := s.tokens[i:].Name(s.database); n > 0 && !s.tokens.At(i-1).Is(".") {
			names = append(names, st.source.nameOf(name))
		}
	}
	outdated := st.tx.name.end.Before(st.reach.unsureUntil)
	if slices.ContainsFunc(names, func(n schema.Name) bool {
		blind, copied := st.reach.blind[n.Schema]
		return !isInternal(n.Schema) && st.reach.indirect[strings.ToLower(n.Table)] || blind || copied && outdated
	}) {
		st.doubtAll(h, why)
	}
	for _, name := range names {
		st.doubtWithChildren(h, name, why)
	}
	return nil
}
