package alter

import (
	"context"
	"fmt"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
	"instep/internal/migrate"
)

// checkConversions reads each column that gets another type, and fails if a value does not convert.
// The server would change the definition first, and then leave the column unreadable.
func (e *execution) checkConversions(ctx context.Context, st *statement) error {
	for _, c := range st.commands {
		typ := newType(c)
		if len(typ) == 0 {
			continue
		}
		rows, err := e.db.Strings(ctx, "SELECT type FROM system.columns WHERE default_kind NOT IN ('ALIAS', 'EPHEMERAL') AND "+
			st.table.Where()+" AND name = "+clickhouse.Literal(c.Column)+
			" AND (database, table) IN (SELECT database, table FROM system.parts WHERE active AND "+st.table.Where()+")")
		if err != nil {
			return err
		}
		to := st.textOf(typ)
		if len(rows) == 0 || rows[0][0] == to {
			continue
		}
		if err := e.job.Enter(ctx, migrate.Verifying, 0, 0); err != nil {
			return err
		}
		values := "SELECT " + clickhouse.Ident(c.Column) + " AS value FROM " + st.table.SQL()
		if c.Tokens.Index("DEFAULT") >= 0 && strings.Contains(rows[0][0], "Nullable(") { // a NULL takes the default
			values = "SELECT assumeNotNull(value) AS present FROM (" + values + ") WHERE value IS NOT NULL"
		}
		err = send(ctx, e.db, "", "SELECT sum(byteSize(CAST(*, "+clickhouse.Literal(to)+"))) FROM ("+values+") "+
			"SETTINGS apply_deleted_mask = 0, cast_keep_nullable = 0, max_execution_time = 0, max_rows_to_read = 0, "+
			"max_bytes_to_read = 0, force_primary_key = 0, force_index_by_date = 0", st.settings)
		if clickhouse.Code(err) != 0 && severity(err) == migrate.Fatal {
			return fmt.Errorf("column %s of %s cannot become %s: %w\n"+
				"  fix such values first; rows that DELETE FROM has hidden count until ALTER TABLE ... APPLY DELETED MASK",
				c.Column, st.table, to, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// newType returns the type that a MODIFY COLUMN gives, if any.
func newType(c syntax.Command) syntax.Tokens {
	if c.Verb != syntax.Modify {
		return nil
	}
	_, rest := c.Tokens[2:].Skip("IF EXISTS").Column()
	rest = rest.Skip("TYPE")
	end := rest.Index("DEFAULT", "MATERIALIZED", "ALIAS", "EPHEMERAL", "COMMENT", "CODEC", "STATISTICS", "TTL",
		"SETTINGS", "FIRST", "AFTER", "REMOVE", "MODIFY", "RESET", "ADD", "NOT")
	if rest.Index("NULL") == len(rest)-1 && end < 0 {
		return nil // it is the type's Nullable, spelt otherwise
	}
	if end >= 0 {
		return rest[:end]
	}
	return rest
}
