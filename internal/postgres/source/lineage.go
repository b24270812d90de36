package source

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"

	"instep/internal/schema"
)

// lineage has the tables that apply has replaced by shadows, by their oids. A table keeps the id of
// its first ancestor, and its columns keep theirs, so that a copy sees one table throughout.
type lineage map[uint32]succession

// succession is a table's replacement. swap.sql stores it as the comment of a domain.
type succession struct {
	Heir uint32 `json:"heir"`
	XID  uint64 `json:"xid,string"`
	// Holes are the numbers of the table's dropped columns, which its heir has closed up.
	Holes []schema.ColumnID `json:"holes"`
}

// lineageSQL leaves out what a dump has brought from another database, where the oids were others.
const lineageSQL = `SELECT coalesce(jsonb_object_agg(substr(typname, 9), entry), '{}')::text FROM (
	  SELECT oid, typname, obj_description(oid, 'pg_type')::jsonb AS entry FROM pg_type
	  WHERE typname LIKE 'retired\_%' AND typtype = 'd' AND typnamespace = to_regnamespace('instep_stream') OFFSET 0) entries
	WHERE entry->>'domain' = oid::text`

// revivedPrefix begins the id of a table that was kept, and has been brought back into use beside its heir.
const revivedPrefix = "r"

func readLineage(ctx context.Context, q querier) (l lineage, err error) {
	var text []byte
	err = q.QueryRow(ctx, lineageSQL).Scan(&text)
	if err == nil {
		err = json.Unmarshal(text, &l)
	}
	return l, err
}

// oidOf returns the relation that has a table's rows now.
func (l lineage) oidOf(id schema.TableID) uint32 {
	digits, revived := strings.CutPrefix(string(id), revivedPrefix)
	first, _ := strconv.ParseUint(digits, 10, 32) // 0 is no relation's
	oid := uint32(first)
	for range l {
		next, retired := l[oid]
		if !retired || revived {
			break
		}
		oid = next.Heir
	}
	return oid
}

// identify gives a description that was made in a snapshot the ids of its first ancestor.
func (l lineage) identify(d *description, snapshot visibility) {
	if next, retired := l[d.OID]; retired && snapshot.Sees(next.XID) {
		d.Revived = true
		return
	}
	oid := d.OID
	for range l {
		heir := oid
		for retired, s := range l {
			if s.Heir == heir {
				oid, d.Origin = retired, retired
				d.reopen(s.Holes)
				break
			}
		}
		if oid == heir {
			return
		}
	}
}

// reopen numbers the columns as they would be with these holes among them.
func (d *description) reopen(holes []schema.ColumnID) {
	shift := func(id *schema.ColumnID) {
		for _, hole := range holes {
			if hole <= *id {
				*id++
			}
		}
	}
	for i := range d.Columns {
		shift(&d.Columns[i].ID)
	}
	lists := [][]schema.ColumnID{d.Key}
	for _, m := range d.Publications {
		lists = append(lists, m.Columns)
	}
	for _, list := range lists {
		for i := range list {
			shift(&list[i])
		}
	}
	d.LastColumn += schema.ColumnID(len(holes))
}
