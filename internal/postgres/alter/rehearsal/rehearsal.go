// Package rehearsal is the second stage of an apply. It runs a script's statements on empty clones of
// their tables, to learn from the server what each would do. A statement goes in, and a Result comes out.
//
//   - A rehearsal is one open transaction in the live database, and is always rolled back.
//   - Every table that a statement alters is redirected to a clone, so no lock is taken on a live table
//     that would hold up a reader or a writer. A name means the clone that has it by then, so statements
//     can follow a rename or a drop. New tables, types and functions are made under their own names.
//   - Statements are given in the script's order, and each finds the clones as the earlier ones left
//     them. A statement that cannot be repeated here is skipped, and the rehearsal is then inexact:
//     what the server refuses in it may yet be accepted on the live tables.
package rehearsal

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/announce"
)

// Config is how a rehearsal is opened.
type Config struct {
	// ID names the clones' schemas. It has at least 12 characters that need no quotes.
	ID            string
	ServerVersion int
	// IdleLimit is the silence after which the server ends the rehearsal. See the function of that name.
	IdleLimit time.Duration
	// Predict asks for what copies will see of each statement.
	Predict bool
	// Fill gives the clones of small tables their rows, and all clones their sequences, for a client that looks at them.
	Fill bool
}

// IdleLimit is how long a rehearsal may be left idle. Its locks hold up only DDL and TRUNCATE. It is idle
// while instep works through a long script, and while it measures the lag of each subscriber.
func IdleLimit(subscribers int, maxLag time.Duration) time.Duration {
	limit := 4 * session.FrozenAfter
	for range subscribers {
		limit += maxLag + 2*session.FrozenAfter
	}
	return min(limit, 24*time.Hour)
}

// Rehearsal follows a script on one server.
type Rehearsal struct {
	// Conn is its transaction, for reading the catalog as the script has left it so far.
	Conn   *pgx.Conn
	Clones *Clones

	idleLimit time.Duration
	script    scriptState
	published *published
	predictor *predictor // nil unless predictions are asked for, and a copy can follow this server
	peers     *peers
}

// scriptState is what the statements so far have done that the clones do not show.
type scriptState struct {
	// skips counts the statements, or parts of them, that have been skipped.
	skips int
	// failure is why the server refused the last one that was tried, or nil.
	failure error
	// unmade are the names of the tables that the script has made, and the rehearsal could not.
	unmade []string
	// redefined are the live views and functions that it has replaced or dropped, and that may no longer use a column.
	redefined []uint32
}

// Open begins a rehearsal on a connection that has the script's settings so far.
func Open(ctx context.Context, conn *pgx.Conn, config Config) (*Rehearsal, error) {
	tracking, err := postgres.Texts(ctx, conn, "SHOW track_counts")
	if err != nil {
		return nil, err
	}
	if tracking[0] != "on" {
		return nil, errors.New("track_counts is off, so instep cannot tell which statements scan a table\n  turn it on, as autovacuum needs too")
	}
	if err := postgres.ExecAll(ctx, conn, "BEGIN; SET LOCAL default_tablespace = ''; "+session.SilenceLimitSQL(config.IdleLimit)); err != nil {
		return nil, err
	}
	clones := newClones(conn, config.ID)
	clones.fills = config.Fill
	r := &Rehearsal{
		Conn:      conn,
		Clones:    clones,
		idleLimit: config.IdleLimit,
		published: &published{conn: conn, clones: clones, serverVersion: config.ServerVersion, tables: map[uint32]*publishedTable{}},
		peers:     &peers{conns: []*pgx.Conn{conn}},
	}
	if config.Predict && config.ServerVersion >= announce.OldestVersion {
		r.predictor = &predictor{conn: conn, clones: clones, serverVersion: config.ServerVersion}
	}
	return r, nil
}

// Close rolls the rehearsal back and closes its connection. It returns once the locks are free.
func (r *Rehearsal) Close(ctx context.Context) {
	_, _ = r.Conn.Exec(ctx, "ROLLBACK") // closing does the same, later
	session.Close(r.Conn)
}

// Inexact reports whether a statement has been skipped.
func (r *Rehearsal) Inexact() bool { return r.script.skips > 0 }

// Skips grows with each statement that is skipped.
func (r *Rehearsal) Skips() int { return r.script.skips }

// LastFailure returns the server's error for the last statement that was skipped because of one, or nil.
func (r *Rehearsal) LastFailure() error { return r.script.failure }

// Skip notes that the script has a statement whose effect the clones lack.
func (r *Rehearsal) Skip() { r.script.skips++ }

// Dropped returns the oids of the relations that the script has dropped, and a 0, so that it is never NULL in a query.
func (r *Rehearsal) Dropped() []uint32 {
	return slices.Concat(r.Clones.made.dropped, []uint32{0})
}

// Expect takes the names of the tables that the next statements alter. A partition is then cloned with its parent, if that is one of them.
func (r *Rehearsal) Expect(tables []string) { r.Clones.expected = tables }

var errDiscarded = errors.New("discarded")

// Tentatively takes back all that do has rehearsed, unless it is to be kept.
func (r *Rehearsal) Tentatively(ctx context.Context, do func() (keep bool, err error)) (kept bool, err error) {
	script := r.script
	published := r.published.snapshot()
	err = r.Clones.savepoint(ctx, func() error {
		keep, err := do()
		if err == nil && keep {
			return nil
		}
		r.script = script
		r.published.tables = published
		return cmp.Or(err, errDiscarded)
	})
	if errors.Is(err, errDiscarded) {
		return false, nil
	}
	return err == nil, err
}

// peers are the rehearsals of one plan, on the source and on its subscribers.
type peers struct {
	conns  []*pgx.Conn
	pinged time.Time
}

// Join makes the rehearsal a peer of another, for KeepAlive.
func (r *Rehearsal) Join(other *Rehearsal) {
	r.peers = other.peers
	r.peers.conns = append(r.peers.conns, r.Conn)
}

// KeepAlive keeps the servers from ending a peer that is idle while this rehearsal is worked on. It is cheap to call often.
func (r *Rehearsal) KeepAlive(ctx context.Context) error {
	if time.Since(r.peers.pinged) < session.PingEvery {
		return nil
	}
	r.peers.pinged = time.Now()
	for _, conn := range r.peers.conns {
		if err := conn.Ping(ctx); err != nil {
			return err
		}
	}
	return nil
}
