// Package swap puts shadows in the place of their tables, and keeps the tables' triggers and foreign keys.
//
// The invariant: whatever prefix of a swap has run, the table exists, and its triggers and foreign keys hold.
//
// Triggers and foreign keys follow a renamed table, and their names are unique in a database. So every swap
// has these steps:
//
//  1. Stop the writers with LOCK TABLES, and drain the last changes.
//  2. Give the shadow a stand-in for each trigger and foreign key, under a temporary name, and give each
//     child a foreign key to the shadow.
//  3. RENAME the tables in one statement. This is the commit point.
//  4. Drop what now hangs on the old table, and give the stand-ins their real names.
//
// MySQL does all four under the same locks: see mysql.go. MariaDB cannot RENAME under LOCK TABLES, and
// covers step 3 with a bridge of triggers: see mariadb.go.
//
// The catalog shows how far a swap has come, so a later run can roll back, or finish, from any state.
// It must do so before it replays anything, since a delete from the shadow could cascade to the children.
package swap

import (
	"context"
	"slices"
	"strings"

	"instep/internal/mysql/alter/capture"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/shape"
)

// Swapper swaps the tables of one group.
type Swapper struct {
	group    *shadow.Group
	protocol protocol
}

// protocol is what differs between the two servers.
type protocol interface {
	// swap makes one attempt.
	swap(ctx context.Context, a *attempt) error
	// rollBack takes back step 2 for the shadows that exist. It takes any locks that it needs.
	rollBack(ctx context.Context, existing []*shadow.Table) error
}

// Drain is work that is done while the tables' writers are stopped, on the connection that has stopped them.
type Drain func(shadow.Sessions) error

// New returns the Swapper for the group's server.
func New(group *shadow.Group) *Swapper {
	if group.DB.IsMariaDB() {
		return &Swapper{group: group, protocol: bridge{group}}
	}
	return &Swapper{group: group, protocol: lockedRename{group}}
}

// Attempt makes one attempt at the swap, as keyreplay.Shadow.Swap describes. Finish must follow one that succeeds.
func (s *Swapper) Attempt(ctx context.Context, captures *capture.Set, drain Drain) error {
	if err := captures.CheckBeforeSwap(ctx); err != nil {
		return err
	}
	if err := s.group.Each(ctx, (*shadow.Table).CheckDefinition); err != nil {
		return err
	}
	if !s.group.Specs[0].SwapAttempted {
		if err := s.group.Record(ctx, func(r *spec.Rebuild) { r.SwapAttempted = true }); err != nil {
			return err
		}
	}
	return s.protocol.swap(ctx, &attempt{group: s.group, captures: captures, drain: drain})
}

// Recover leaves no swap half done. If the RENAME has happened it finishes the swap. Otherwise it rolls
// back any attempt, and returns the shadows that exist.
func (s *Swapper) Recover(ctx context.Context) (swapped bool, existing []*shadow.Table, err error) {
	if err := s.group.Admin.Reset(ctx); err != nil {
		return false, nil, err
	}
	swapped, err = isSwapped(ctx, s.group)
	if err != nil {
		return false, nil, err
	}
	if swapped {
		return true, nil, s.Finish(ctx)
	}
	existing, err = s.group.Existing(ctx)
	if err != nil || len(existing) == 0 || !s.group.Specs[0].SwapAttempted {
		return false, existing, err
	}
	return false, existing, s.protocol.rollBack(ctx, existing)
}

// isSwapped reports whether the RENAME has happened.
func isSwapped(ctx context.Context, group *shadow.Group) (bool, error) {
	first := group.Specs[0]
	if first.Swapped || !first.SwapAttempted {
		return first.Swapped, nil
	}
	return group.DB.Exists(ctx, first.Old)
}

// renameSQL is the commit point.
func renameSQL(group *shadow.Group) string {
	var comments, pairs []string
	for _, r := range group.Specs {
		table := r.Before.Name.SQL()
		comments = append(comments, announcement(r).Comment())
		pairs = append(pairs, table+" TO "+r.Old.SQL(), r.Shadow.SQL()+" TO "+table)
	}
	return "RENAME TABLE " + strings.Join(comments, " ") + " " + strings.Join(pairs, ", ")
}

// announcement tells the readers of the log what the swap means, so that they can keep their rows.
func announcement(r *spec.Rebuild) shape.Swap {
	d := r.After.Definition
	var items []string
	for _, item := range slices.Concat(d.Columns, d.Indexes) {
		items = append(items, item.SQL)
	}
	swap := shape.Swap{
		Definition: []byte("CREATE TABLE t (" + strings.Join(items, ", ") + ") " + d.Options),
		Sources:    r.Sources,
		Started:    r.Started,
		TimeZone:   r.Settings.TimeZone,
	}
	for i, c := range r.After.Columns {
		// The copy computes them afresh, in its own time zone.
		if c.Generated && (!slices.Contains(r.Before.Definition.Columns, d.Columns[i]) || r.ZoneDependent() != "") {
			swap.Recomputed = true
		}
	}
	return swap
}
