package announce

import (
	"encoding/json"
	"fmt"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// Swap is the replacement of a table by its shadow.
type Swap struct {
	Succession        // flattened in JSON
	Retired    uint32 `json:"retired"`
	Notice     Notice `json:"notice"`
}

// Notice is what apply says of a shadow's values.
type Notice struct {
	// Converted, if set, says why they may not be the casts of the table's.
	Converted string `json:"converted,omitempty"`
	// Fill has the added columns that have one value in every row, by name. Nil is NULL.
	Fill map[string]*string `json:"fill,omitempty"`
}

// CanSwapSQL is a condition that holds if the role can announce a swap. Only a superuser can make
// an event trigger, so no other role has planted the function.
const CanSwapSQL = `EXISTS (SELECT FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
	JOIN pg_catalog.pg_event_trigger e ON evtname = 'instep_on_ddl' AND evtowner = nspowner
	WHERE nspname = 'instep_stream' AND proname = 'swap' AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_function_privilege(p.oid, 'EXECUTE'))`

// SwapSQL returns the statements that go before and after a swap, in its transaction. The
// publications are the copies' own that have the table, as the text of an array.
func (n *Notice) SwapSQL(table, successor uint32, publications string) (before, after string) {
	const call = "SELECT instep_stream.swap(%s::oid, '%d'::oid, %s::text[], %s::jsonb)"
	notice, _ := json.Marshal(n) // strings
	before = fmt.Sprintf(call, fmt.Sprintf("'%d'", table), successor, "NULL", postgres.EscapedLiteral(string(notice)))
	after = fmt.Sprintf(call, "NULL", successor, postgres.EscapedLiteral(publications), "NULL")
	return before, after
}

// Evidence is what the notice says of the change to a table that has these columns now.
func (n *Notice) Evidence(t *schema.Table) schema.Evidence {
	e := schema.Evidence{Doubt: n.Converted, SameFormulas: true, Fill: map[schema.ColumnID]schema.Value{}}
	for _, c := range t.Columns {
		if text, constant := n.Fill[c.Name]; constant {
			addFill(e.Fill, c.ID, c.Type, text)
		}
	}
	return e
}

// Fills gives what older rows read in the columns after last, if those were added without a rewrite.
func (d *Description) Fills(last schema.ColumnID) map[schema.ColumnID]schema.Value {
	fill := map[schema.ColumnID]schema.Value{}
	for _, c := range d.Columns {
		if c.ID > last {
			addFill(fill, c.ID, c.LogicalType(), c.Missing)
		}
	}
	return fill
}

// addFill leaves out a value that cannot be encoded. The table is then loaded again, and the load names the value.
func addFill(fill map[schema.ColumnID]schema.Value, id schema.ColumnID, t schema.Type, text *string) {
	if text == nil {
		fill[id] = nil
		return
	}
	var parser postgres.Parser
	if value, err := parser.Parse(&t, append([]byte{}, *text...)); err == nil {
		fill[id] = value
	}
}
