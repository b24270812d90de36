package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
)

// StateTable holds the records of every copy in a database. A version is an epoch and then a
// count. Only the highest epoch's records count, and a claim writes them all again in one block.
// Requests have version 0.
const StateTable = "instep_state"

const (
	epochShift = 32
	claimKey   = "claim" // the record that every claim writes, even of a copy that has no other
)

// durable makes an acknowledged insert outlive a power cut, since the source is told to forget it.
const durable = "fsync_after_insert = 1, fsync_part_directory = 1"

// stateStore is one copy's rows in the StateTable.
type stateStore struct {
	db    *clickhouse.DB
	owner string

	mu      sync.Mutex
	version uint64 // of the last commit, or 0 before the claim
}

func (st *stateStore) query(ctx context.Context, columns, rest string) ([][]string, error) {
	sql := "SELECT " + columns + " FROM " + st.db.Table(StateTable) + " FINAL WHERE copy = " + clickhouse.Literal(st.owner) + rest
	rows, err := st.db.Strings(ctx, sql)
	switch clickhouse.Code(err) {
	case proto.ErrUnknownTable, proto.ErrUnknownDatabase:
		return nil, nil
	case codeAccessDenied:
		return nil, contract.Fatal{Err: err}
	}
	return rows, err
}

func (st *stateStore) read(ctx context.Context) (epoch uint64, records contract.Records, err error) {
	rows, err := st.query(ctx, "key, value, toString(version)", " AND version > 0 ORDER BY version DESC")
	records = contract.Records{}
	for _, row := range rows {
		version, _ := strconv.ParseUint(row[2], 10, 64) // it is a UInt64
		epoch = max(epoch, version>>epochShift)
		if version>>epochShift == epoch && row[0] != claimKey && row[1] != "" {
			records[row[0]] = row[1]
		}
	}
	return epoch, records, err
}

// claim begins the next epoch, and returns it with the records.
func (st *stateStore) claim(ctx context.Context) (uint32, contract.Records, error) {
	database := st.db.Address.Database
	epoch, records, err := st.read(ctx)
	if err != nil {
		return 0, nil, err
	}
	if records[restoreKey] != "" {
		return 0, nil, contract.Fatalf("a restore of %s is unfinished\n"+
			"  let instep backup restore finish, or run it again; or drop %[1]s.%s to load every table anew", database, StateTable)
	}
	epoch++
	if epoch > math.MaxUint32 {
		return 0, nil, contract.Fatalf("%s.%s is damaged: it has no epoch left", database, StateTable)
	}
	st.mu.Lock()
	st.version = epoch << epochShift
	st.mu.Unlock()
	records[claimKey] = ""
	err = st.store(ctx, records, epoch<<epochShift)
	delete(records, claimKey)
	return uint32(epoch), records, err
}

// install makes the database and the StateTable, if they are missing.
func (st *stateStore) install(ctx context.Context) error {
	err := st.createTable(ctx)
	if clickhouse.Code(err) == codeAccessDenied {
		return contract.Fatalf("%w\n  instep check --sql prints the grants that are needed", err)
	}
	return err
}

func (st *stateStore) createTable(ctx context.Context) error {
	database := st.db.Address.Database
	rows, err := st.db.Strings(ctx, "SELECT name FROM system.databases WHERE name = "+clickhouse.Literal(database))
	if err != nil {
		return err
	}
	if len(rows) == 0 {
		if err := st.db.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+clickhouse.Ident(database)); err != nil {
			return err
		}
	}
	return st.db.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+st.db.Table(StateTable)+" (copy String, key String, value String, version UInt64) "+
		"ENGINE = ReplacingMergeTree(version) ORDER BY (copy, key) SETTINGS "+durable+", old_parts_lifetime = 60 "+
		"COMMENT 'The positions and schemas of the copies that instep keeps here'")
}

func (st *stateStore) commit(ctx context.Context, records contract.Records) error {
	// A request has no epoch, so an earlier writer's removal of one would count.
	if slices.Contains(slices.Collect(maps.Values(records)), "") {
		if err := st.fence(ctx); err != nil {
			return err
		}
	}
	st.mu.Lock()
	st.version++
	version := st.version
	st.mu.Unlock()
	return st.store(ctx, records, version)
}

func (st *stateStore) store(ctx context.Context, records contract.Records, version uint64) error {
	var copies, keys, values proto.ColStr
	var versions proto.ColUInt64
	for key, value := range records {
		copies.Append(st.owner)
		keys.Append(key)
		values.Append(value)
		versions.Append(version)
	}
	input := proto.Input{
		{Name: "copy", Data: &copies}, {Name: "key", Data: &keys}, {Name: "value", Data: &values}, {Name: "version", Data: &versions},
	}
	sql := "INSERT INTO " + st.db.Table(StateTable) + " (copy, key, value, version) VALUES"
	if err := st.db.Do(ctx, ch.Query{Body: sql, Input: input}); err != nil {
		return fmt.Errorf("cannot store the copy's state: %w", err)
	}
	return nil
}

func (st *stateStore) request(ctx context.Context, key, value string) error {
	if err := st.install(ctx); err != nil {
		return err
	}
	return st.store(ctx, contract.Records{key: value}, 0)
}

// requests also tells a writer if another process has claimed the copy since.
func (st *stateStore) requests(ctx context.Context) (contract.Records, error) {
	rows, err := st.query(ctx, fmt.Sprintf("key, value, toString(bitShiftRight(version, %d))", epochShift),
		" AND (version = 0 OR key = "+clickhouse.Literal(claimKey)+")")
	if err != nil {
		return nil, fmt.Errorf("cannot read the copy's state: %s", err.Error()) // whatever its code, it is not one table's fault
	}
	requests := contract.Records{}
	claimed := "" // the epoch of the last claim
	for _, row := range rows {
		if row[0] == claimKey {
			claimed = row[2]
		} else {
			requests[row[0]] = row[1]
		}
	}
	epoch := st.epoch()
	switch {
	case epoch == 0 || claimed == strconv.FormatUint(epoch, 10):
		return requests, nil
	case claimed == "":
		return nil, fmt.Errorf("the copy's state has gone from %s.%s", st.db.Address.Database, StateTable)
	}
	return nil, errors.New("another process has taken the copy over")
}

func (st *stateStore) epoch() uint64 {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.version >> epochShift
}

// fence fails unless this is still the copy's writer.
func (st *stateStore) fence(ctx context.Context) error {
	if st.epoch() == 0 {
		return errors.New("the copy has not been claimed")
	}
	_, err := st.requests(ctx)
	return err
}

// claimed reports whether this is, or was, the copy's writer.
func (st *stateStore) claimed() bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.version != 0
}
