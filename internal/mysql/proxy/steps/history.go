package steps

import (
	"context"
	"slices"
	"strings"

	"instep/internal/migrate/framework/resend"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// maxHistoryRows are more than any history has. A larger table with such a name is the application's, and slow to read.
const maxHistoryRows = 50_000

// history finds and reads the framework's history in the target's database.
type history struct {
	db *mysql.DB
	// tables has those with the name of a history, and is false for one that is too large. It is nil until they have been listed.
	tables map[syntax.Name]bool
}

// History implements resend.Store.
func (s *Store) History(ctx context.Context) (string, error) { return s.history.digest(ctx) }

// note is given each table that a statement names, since that may make it.
func (h *history) note(table syntax.Name) {
	table = h.db.Fold(table)
	home := h.db.Fold(syntax.Name{Schema: h.db.Address.Schema()})
	_, known := h.tables[table]
	if h.tables != nil && !known && table.Schema == home.Schema && resend.IsHistoryTable(table.Name) {
		h.tables[table] = true
	}
}

func (h *history) list(ctx context.Context) error {
	names, err := h.db.TableNames(ctx, h.db.Address.Schema())
	if err != nil {
		return err
	}
	tables := map[syntax.Name]bool{}
	for _, name := range names {
		if !resend.IsHistoryTable(name) {
			continue
		}
		table := h.db.Fold(syntax.Name{Schema: h.db.Address.Schema(), Name: name})
		rows, err := h.db.CountUpTo(ctx, table, maxHistoryRows)
		if err != nil && !mysql.IsRefusal(err) {
			return err
		}
		tables[table] = err == nil && rows < maxHistoryRows
	}
	h.tables = tables
	return nil
}

func (h *history) digest(ctx context.Context) (string, error) {
	if h.tables == nil {
		if err := h.list(ctx); err != nil {
			return "", err
		}
	}
	var names []string
	for table, isHistory := range h.tables {
		if isHistory {
			names = append(names, table.SQL())
		}
	}
	if names == nil {
		return resend.NoHistory, nil
	}
	slices.Sort(names)
	rows, err := h.db.Query(ctx, "CHECKSUM TABLE "+strings.Join(names, ", "))
	if err != nil {
		return "", err
	}
	found := false
	var sums []string
	for _, row := range rows {
		found = found || !row.IsNull(1)
		if row.Int(1) != 0 { // as for a table that is empty or missing
			sums = append(sums, row.Text(0)+" "+row.Text(1))
		}
	}
	if !found {
		return resend.NoHistory, nil
	}
	return strings.Join(sums, ", "), nil
}
