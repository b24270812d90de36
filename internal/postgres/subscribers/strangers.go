package subscribers

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"instep/internal/postgres"
)

// exposure names a slot of the node's that may read a table, and feeds no subscriber that instep can change.
func (o *Orderer) exposure(n *Node, t *table, ways []carriage) string {
	for _, s := range n.strangers {
		for _, w := range ways {
			if publication := w.Publications[0]; s.Command == "" || strings.Contains(strings.ToLower(s.Command), strings.ToLower(publication)) {
				return fmt.Sprintf("publication %s on %s has %s, and the slot %s may feed a subscriber from it that %s", publication, n.Name, t.Name, s.Name,
					o.missing(", or pass --ignore-slot "+s.Name+" if what reads it needs no schema change"))
			}
		}
	}
	return ""
}

// missing ends a sentence about a replica that instep has no connection to.
func (o *Orderer) missing(otherWay string) string {
	if unreachable := errors.Join(o.fleet.Unreachable...); unreachable != nil {
		return "is not listed, or cannot be reached: " + unreachable.Error()
	}
	return "is not listed; list it under subscribers in a pipeline file and apply to that" + otherWay
}

// Fingerprints describes each table that the source replicates, as far as a subscriber depends on it.
func (f *Fleet) Fingerprints(ctx context.Context, q postgres.Querier) ([]string, error) {
	return postgres.Texts(ctx, q, `SELECT format('%s.%I (%s)', c.relnamespace::regnamespace, c.relname, string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
		    CASE WHEN attnotnull THEN 'NOT NULL' END, (SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_catalog.pg_enum WHERE enumtypid IN (t.oid, t.typelem))), ', ' ORDER BY attnum))
		FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped JOIN pg_catalog.pg_type t ON t.oid = atttypid
		WHERE c.oid IN (
		  SELECT x.oid FROM pg_catalog.pg_publication_tables JOIN pg_catalog.pg_namespace n ON n.nspname = schemaname
		  JOIN pg_catalog.pg_class x ON (x.relnamespace, x.relname) = (n.oid, tablename) WHERE pubname !~ $1
		  UNION SELECT tgrelid FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc f ON f.oid = tgfoid WHERE f.proname = 'logtrigger')
		GROUP BY c.oid, c.relnamespace, c.relname ORDER BY 1`, postgres.CopyNames)
}
