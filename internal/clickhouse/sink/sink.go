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
package sink

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/wait"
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

// Sink implements contract.Sink.
type Sink struct {
	Config
	db *clickhouse.DB
	abilities
	shown shownViews

	reading sync.RWMutex // keeps a description that DDL has outdated from entering objects
	mu      sync.Mutex
	objects map[string]*object // by name; an entry goes when its table is altered
	version uint64             // of the last commit: the epoch, then a count
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Sink, error) {
	db, err := clickhouse.Open(ctx, config.Address, settings, config.Trace)
	if code := clickhouse.Code(err); code == proto.ErrAuthenticationFailed || code == proto.ErrUnknownUser || code == proto.ErrRequiredPassword {
		return nil, contract.Fatal{Err: err}
	} else if err != nil {
		return nil, err
	}
	s := &Sink{Config: config, db: db, objects: map[string]*object{}}
	s.abilities, err = readAbilities(ctx, db)
	if err != nil {
		db.Close()
		return nil, err
	}
	return s, nil
}

// Close implements contract.Sink.
func (s *Sink) Close() { s.db.Close() }

// passing are the codes of errors that concern the server or the moment, and not the table.
var passing = []proto.Error{
	proto.ErrTimeoutExceeded, proto.ErrQuotaExpired, proto.ErrTooManySimultaneousQueries, proto.ErrSocketTimeout, proto.ErrNetworkError,
	proto.ErrNoZookeeper, proto.ErrAborted, proto.ErrMemoryLimitExceeded, proto.ErrTableIsReadOnly, proto.ErrNotEnoughSpace,
	proto.ErrTooManyParts, proto.ErrUnknownStatusOfInsert, proto.ErrQueryWasCancelled, proto.ErrKeeperException, proto.ErrAuthenticationFailed,
	codeCannotScheduleTask, codeDeadlockAvoided, codeS3Error, codeCannotAssignAlter, codeServerOverloaded,
}

// Codes that the driver has no name for.
const (
	codeCannotScheduleTask proto.Error = 439
	codeDeadlockAvoided    proto.Error = 473
	codeAccessDenied       proto.Error = 497
	codeS3Error            proto.Error = 499
	codeCannotAssignAlter  proto.Error = 517
	codeServerOverloaded   proto.Error = 745
)

// blame marks an error that concerns one table.
func blame(err error) error {
	_, unfinished := errors.AsType[clickhouse.UnfinishedError](err)
	if code := clickhouse.Code(err); unfinished || code != 0 && !slices.Contains(passing, code) {
		return contract.Fault{Err: err}
	} else if code != 0 {
		return contract.ResourceError{Err: err}
	}
	return err
}

// inTurn runs a statement under the copy's one query id. The server runs one such at a time, so
// the last statement of a process that was killed ends before the next one's first begins.
func (s *Sink) inTurn(ctx context.Context, sql string) error {
	for {
		var ignored proto.Results
		err := s.db.Do(ctx, ch.Query{Body: sql, QueryID: "instep " + s.Address.Database + " " + s.Owner, Result: ignored.Auto()})
		if clickhouse.Code(err) != proto.ErrQueryWithSameIDIsAlreadyRunning {
			return err
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// ddl runs a statement that changes the named table or view.
func (s *Sink) ddl(ctx context.Context, name, sql string) error {
	if err := s.fence(ctx); err != nil {
		return err
	}
	defer s.forget(name)
	return s.inTurn(ctx, sql)
}
