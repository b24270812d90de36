package source

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/check"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/replicate/contract"
)

// publications are those that a copy reads: the user's, which are never changed, or else one of instep's own.
type publications struct {
	pool  *pgxpool.Pool
	names []string
	// own says that the copy reads instep's. That one has ownName, and may be left from earlier even if not.
	own     bool
	ownName string
}

func newPublications(pool *pgxpool.Pool, ownName string, users []string) *publications {
	if len(users) == 0 {
		return &publications{pool: pool, names: []string{ownName}, own: true, ownName: ownName}
	}
	return &publications{pool: pool, names: users, ownName: ownName}
}

func (p *publications) oids(ctx context.Context, names ...string) ([]uint32, error) {
	rows, _ := p.pool.Query(ctx, "SELECT oid FROM pg_publication WHERE pubname = ANY ($1) ORDER BY oid", names) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

func (p *publications) exists(ctx context.Context, name string) (bool, error) {
	oids, err := p.oids(ctx, name)
	return len(oids) > 0, err
}

// findings say whether each of the user's exists.
func (p *publications) findings(ctx context.Context) ([]check.Finding, error) {
	if p.own {
		return nil, nil
	}
	var findings []check.Finding
	for _, name := range p.names {
		exists, err := p.exists(ctx, name)
		if err != nil {
			return nil, err
		}
		findings = append(findings, unless(exists, check.Finding{
			Name: "publication " + name + " exists", Problem: "it does not", Advice: "create it, or take it out of publications",
		}))
	}
	return findings, nil
}

// ensure creates our own if it is needed and missing, and returns the oids of all that the copy reads.
func (p *publications) ensure(ctx context.Context, in announce.Installation, version int) ([]uint32, error) {
	if p.own && version >= announce.PublishesGenerated {
		if err := p.dropOutdated(ctx, in); err != nil {
			return nil, err
		}
	}
	for _, name := range p.names {
		exists, err := p.exists(ctx, name)
		if err != nil {
			return nil, err
		}
		if exists {
			continue
		}
		if !p.own {
			return nil, contract.Fatalf("the source has no publication %s\n  create it, or take it out of publications", name)
		}
		if err := p.alter(ctx, in, announce.CreatePublication, 0); err != nil {
			return nil, refused(fmt.Errorf("cannot create the publication %s: %w", name, err))
		}
	}
	return p.oids(ctx, p.names...)
}

// dropOutdated drops our own if it was made before the server could publish generated columns. It
// would make the UPDATEs of a table with such a column and REPLICA IDENTITY FULL fail.
func (p *publications) dropOutdated(ctx context.Context, in announce.Installation) error {
	var outdated bool
	row := p.pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND pubgencols = 'n')", p.ownName)
	if err := row.Scan(&outdated); err != nil || !outdated {
		return err
	}
	return refused(p.alter(ctx, in, announce.DropPublication, 0))
}

// dropOwn reports whether there was one to drop.
func (p *publications) dropOwn(ctx context.Context, in announce.Installation) (bool, error) {
	exists, err := p.exists(ctx, p.ownName)
	if err != nil || !exists {
		return false, err
	}
	if err := p.alter(ctx, in, announce.DropPublication, 0); err != nil {
		return false, fmt.Errorf("cannot drop the publication %s: %w", p.ownName, err)
	}
	return true, nil
}

// alter changes our own. Its wait for a table's lock holds up no reader or writer, and is long
// enough for autovacuum to give way.
func (p *publications) alter(ctx context.Context, in announce.Installation, action announce.PublicationAction, table uint32) error {
	return pgx.BeginFunc(ctx, p.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL lock_timeout = '1500ms'"); err != nil {
			return err
		}
		return in.Publish(ctx, tx, p.ownName, action, table)
	})
}

// listed returns the tables that are in our own.
func (p *publications) listed(ctx context.Context) ([]uint32, error) {
	const query = "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1"
	rows, _ := p.pool.Query(ctx, query, p.ownName) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

// syncResult is what came of bringing our publication in line with the catalog.
type syncResult struct {
	// changed says that the catalog must be read again, and locked that a table was, so that another try is due soon.
	changed, locked bool
	// refusals say why tables cannot be published.
	refusals map[uint32]string
}

// sync adds to our own the tables of a scan that can be published, and removes any other of those listed.
func (p *publications) sync(ctx context.Context, in announce.Installation, c *announce.Catalog, listed []uint32) (syncResult, error) {
	result := syncResult{refusals: map[uint32]string{}}
	if !p.own {
		return result, nil
	}
	for oid, action := range syncActions(c, listed) {
		err := p.alter(ctx, in, action, oid)
		switch code := postgres.Code(err); {
		case err == nil:
			result.changed = true
		case code == postgres.InsufficientPrivilege:
			result.refusals[oid] = "it cannot be published: " + postgres.Message(err) +
				"; instep check --sql prints the set-up for an administrator"
		case postgres.Passing(err), code == postgres.UndefinedObject: // a new start makes the publication again
			return result, err
		case code == postgres.LockNotAvailable:
			result.locked = true
		default: // most likely it has just been dropped or renamed
			result.refusals[oid] = "it cannot be published: " + postgres.Message(err)
			result.changed = true
		}
	}
	return result, nil
}

func syncActions(c *announce.Catalog, listed []uint32) map[uint32]announce.PublicationAction {
	fit := map[uint32]bool{}
	actions := map[uint32]announce.PublicationAction{}
	for _, d := range c.Tables {
		fit[d.OID] = d.Unfit == ""
		if fit[d.OID] && !slices.ContainsFunc(d.Publications, func(m announce.Membership) bool { return m.Listed }) {
			actions[d.OID] = announce.AddTable
		}
	}
	for _, oid := range listed {
		if !fit[oid] {
			actions[oid] = announce.RemoveTable
		}
	}
	return actions
}
