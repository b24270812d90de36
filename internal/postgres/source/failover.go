package source

import (
	"context"
	_ "embed"
	"fmt"

	"instep/internal/check"
	"instep/internal/postgres"
)

// failoverVersion is the first in which a standby can keep a copy of a slot.
const failoverVersion = 170000

// allowFailover lets standbys keep a copy of a slot that was made without that.
func (s *slot) allowFailover(ctx context.Context) error {
	if s.version < failoverVersion {
		return nil
	}
	lacks, err := postgres.Holds(ctx, s.pool, "SELECT NOT failover FROM pg_replication_slots WHERE slot_name = $1", s.name)
	if err != nil || !lacks {
		return err
	}
	_, err = s.session.Exec(ctx, "ALTER_REPLICATION_SLOT "+s.name+" (FAILOVER)").ReadAll()
	if err != nil {
		return fmt.Errorf("cannot let standbys keep the slot %s: %w", s.name, err)
	}
	return nil
}

//go:embed sql/standbys.sql
var standbysSQL string

// standbys is what a primary can tell of them.
type standbys struct {
	// Any says that it has one, and Syncs that one fetches its logical slots.
	Any, Syncs bool
	// Awaited says that logical slots are sent nothing before a standby has it.
	Awaited bool
	// SlotLacksFailover says that the copy's slot exists, and is not among those that are fetched.
	SlotLacksFailover bool
}

// failoverFindings are none for a server without a standby.
func (s *slot) failoverFindings(ctx context.Context) ([]check.Finding, error) {
	found, err := postgres.Rows[standbys](ctx, s.pool, standbysSQL, s.name)
	if err != nil || !found[0].Any {
		return nil, err
	}
	const reload = "after a switchover every table is loaded again, since "
	f := check.Finding{Name: "the slot would survive a switchover", Optional: true}
	switch st := found[0]; {
	case s.version < failoverVersion:
		f.Problem = reload + "no standby keeps logical slots before Postgres 17"
		f.Advice = "upgrade the server, or plan for that load"
	case !st.Syncs:
		f.Problem = reload + "no standby fetches the logical slots"
		f.Advice = "on the standby set sync_replication_slots = on, hot_standby_feedback = on, a primary_slot_name, and a dbname in primary_conninfo"
	case st.SlotLacksFailover:
		f.Problem = reload + "the slot " + s.name + " was made without FAILOVER"
		f.Advice = "restart instep run, which sets it"
	case !st.Awaited:
		f.Problem = "the copy can get a transaction before the standby does, and after a failover that loses it, it must be loaded again"
		f.Advice = "list the standby's slot in synchronized_standby_slots; the copies then wait while that standby is down"
	}
	return []check.Finding{unless(f.Problem == "", f)}, nil
}
