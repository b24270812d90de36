// Package sink keeps a copy in ClickHouse.
//
// For a table orders, a mirror has:
//
//	orders                  the view that readers use
//	orders_instep_3_1       a generation: a ReplacingMergeTree of versioned rows
//	orders_instep_changes   a Null table that passes every change to users' materialized views
//
// A log has no generations. Its orders_instep_changes stores the changes, and the view shows them.
//
// A stored column keeps the name that it was made with, and its comment says which column of the
// source it holds. So a rename only replaces the view, and every step can be worked out again from
// ClickHouse's own catalog.
//
// The Sink has these parts:
//
//   - naming says what each table and view is called.
//   - stateStore keeps the copy's records, and tells whether this process is still its writer.
//   - catalog describes the database's tables, and runs all DDL on them.
//   - views keeps the readers' views, and changeTables the tables of changes.
//   - A sweeper drops what nothing needs any more.
package sink

import (
	"cmp"
	"context"
	"errors"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
)

// Config describes a copy.
type Config struct {
	Address clickhouse.Address
	// Owner tells this copy's tables and state from those of any other in the database.
	Owner string
	// Home is the source's schema whose tables keep their bare names; by default public.
	Home string
	// Log keeps every change instead of the current rows.
	Log bool
	// PartitionBy gives a table's partition key, by schema.table or by the name alone.
	PartitionBy map[string]string
	Trace       func(sql string)
}

// settings hold whatever the account's profile says.
var settings = map[string]string{
	// An insert is stored when it returns, so that no DDL overtakes it and no checkpoint precedes it.
	"async_insert": "0", "wait_for_async_insert": "1",
	// A replayed block is meant to be written again.
	"insert_deduplicate": "0", "deduplicate_insert": "disable",
	"materialized_views_ignore_errors": "0",
	// Rows of an earlier version of a table go into columns that have been widened since.
	"input_format_native_allow_types_conversion": "1",
	"optimize_on_insert":                         "0", // readers replace by version anyway
	"max_partitions_per_insert_block":            "0",
	"alter_sync":                                 "0", // mutations are waited for before the next DDL instead
	"max_table_size_to_drop":                     "0",
	"data_type_default_nullable":                 "0",
	"select_sequential_consistency":              "1",
	"use_query_cache":                            "0",
	"max_query_size":                             "67108864",
}

// Sink implements contract.ViewSwitcher.
type Sink struct {
	db       *clickhouse.DB
	features features
	names    naming
	state    *stateStore
	catalog  *catalog
	views    *views
	changes  *changeTables
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Sink, error) {
	db, err := clickhouse.Open(ctx, config.Address, settings, config.Trace)
	if code := clickhouse.Code(err); code == proto.ErrAuthenticationFailed || code == proto.ErrUnknownUser || code == proto.ErrRequiredPassword {
		return nil, contract.Fatal{Err: err}
	}
	if errors.Is(err, clickhouse.ErrAnotherServer) {
		return nil, contract.Fatalf("%w\n  a copy lives on one server, so put that server's own address in the copy's url\n"+
			"  to begin the copy anew on this one, start instep run again", err)
	}
	if err != nil {
		return nil, err
	}
	s := &Sink{db: db, names: naming{home: cmp.Or(config.Home, "public"), log: config.Log, partitionBy: config.PartitionBy}}
	s.features, err = readFeatures(ctx, db)
	if err != nil {
		db.Close()
		return nil, err
	}
	s.state = &stateStore{db: db, owner: config.Owner}
	s.catalog = &catalog{db: db, owner: config.Owner, state: s.state, objects: map[string]*object{}}
	s.views = &views{db: db, names: s.names, catalog: s.catalog, finalSettings: s.features.finalSettings}
	s.changes = &changeTables{db: db, names: s.names, catalog: s.catalog}
	return s, nil
}

// Close implements contract.Sink.
func (s *Sink) Close() { s.db.Close() }

// Records implements contract.Sink.
func (s *Sink) Records(ctx context.Context) (contract.Records, error) {
	_, records, err := s.state.read(ctx)
	return records, err
}

// Claim implements contract.Sink. It first waits for the last DDL of an earlier writer.
func (s *Sink) Claim(ctx context.Context) (uint32, contract.Records, error) {
	placement, err := s.checkPlacement(ctx)
	if err != nil {
		return 0, nil, err
	}
	if placement.Fails() {
		return 0, nil, contract.Fatalf("%s\n  %s", placement.Problem, placement.Advice)
	}
	if err := s.catalog.runSerially(ctx, "SELECT 'claim' WHERE 0"); err != nil {
		return 0, nil, err
	}
	objects, err := s.catalog.readObjects(ctx, "")
	if err != nil {
		return 0, nil, err
	}
	if !hasObject(objects, StateTable) {
		if err := s.state.install(ctx); err != nil {
			return 0, nil, err
		}
	}
	if err := s.db.Pin(ctx); err != nil {
		return 0, nil, err
	}
	s.catalog.reset(objects)
	return s.state.claim(ctx)
}

// Commit implements contract.Sink.
func (s *Sink) Commit(ctx context.Context, records contract.Records) error {
	return s.state.commit(ctx, records)
}

// Request implements contract.Sink.
func (s *Sink) Request(ctx context.Context, key, value string) error {
	return s.state.request(ctx, key, value)
}

// Requests implements contract.Sink. It fails for a writer once another process has claimed the copy.
func (s *Sink) Requests(ctx context.Context) (contract.Records, error) {
	return s.state.requests(ctx)
}

// Show implements contract.ViewSwitcher.
func (s *Sink) Show(ctx context.Context, g *contract.Generation) error {
	return s.views.show(ctx, g)
}
