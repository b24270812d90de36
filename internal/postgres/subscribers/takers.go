package subscribers

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/postgres"
)

// takesSchemaSQL holds if the publication p has TABLES IN SCHEMA $1. It reads no catalog that Postgres 14 lacks.
const takesSchemaSQL = `EXISTS (SELECT FROM pg_depend own JOIN pg_depend other USING (classid, objid)
	WHERE (own.refclassid, own.refobjid) = (p.tableoid, p.oid) AND (other.refclassid, other.refobjid) = ('pg_namespace'::regclass, to_regnamespace($1)))`

// taker is a publication that takes in tables by itself.
type taker struct {
	Name         string
	All, ViaRoot bool
}

// takers returns the source's publications that have every table of a schema.
func (o *Orderer) takers(ctx context.Context, schemaName string) ([]taker, error) {
	return postgres.Rows[taker](ctx, o.fleet.Source.Pool, "SELECT pubname::text, puballtables, pubviaroot FROM pg_publication p WHERE pubname !~ $2 AND (puballtables OR "+takesSchemaSQL+") ORDER BY 1",
		postgres.Ident(schemaName), postgres.CopyNames)
}

// followers returns the subscriptions to one of the source's publications.
func (o *Orderer) followers(publication string) []*Link {
	return slices.DeleteFunc(slices.Clone(o.fleet.Source.Out), func(l *Link) bool { return !slices.Contains(l.Publications, publication) })
}

// checkArrival refuses to bring a table within reach of a publication whose subscribers do not have
// it: by moving it to a schema, or by making it logged there.
func (o *Orderer) checkArrival(ctx context.Context, t *table, schemaName string, logged bool) error {
	takers, err := o.takers(ctx, schemaName)
	for _, p := range takers {
		lacking := slices.ContainsFunc(o.followers(p.Name), func(l *Link) bool { return t.replicas[l.To] == nil }) ||
			t.exposure == "" && o.exposure(o.fleet.Source, t, []carriage{{Publications: []string{p.Name}}}) != ""
		if lacking && (logged || !p.All) {
			return fmt.Errorf("publication %s would begin to send %s, and a subscriber would stop at it or lack its rows\n  create a new table where it is to be, and insert the rows", p.Name, t.Name)
		}
	}
	return err
}
