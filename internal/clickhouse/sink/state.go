package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// stateTable holds the records of every copy in the database. A version is an epoch and then a
// count. Only the highest epoch's records count, and a claim writes them all again in one block.
// Requests have version 0.
const (
	stateTable = "instep_state"
	epochShift = 32
	claimKey   = "claim"
)

// durable makes an acknowledged insert outlive a power cut, since the source is told to forget it.
const durable = "fsync_after_insert = 1, fsync_part_directory = 1"

func (s *Sink) selectState(ctx context.Context, columns, rest string) ([][]string, error) {
	rows, err := s.db.Strings(ctx, "SELECT "+columns+" FROM "+s.db.Table(stateTable)+" FINAL WHERE copy = "+clickhouse.Literal(s.Owner)+rest)
	switch clickhouse.Code(err) {
	case proto.ErrUnknownTable, proto.ErrUnknownDatabase:
		return nil, nil
	case codeAccessDenied:
		return nil, contract.Fatal{Err: err}
	}
	return rows, err
}

func (s *Sink) read(ctx context.Context) (epoch uint64, records contract.Records, err error) {
	rows, err := s.selectState(ctx, "key, value, toString(version)", " AND version > 0 ORDER BY version DESC")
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

// Records implements contract.Sink.
func (s *Sink) Records(ctx context.Context) (contract.Records, error) {
	_, records, err := s.read(ctx)
	return records, err
}

// Claim implements contract.Sink.
func (s *Sink) Claim(ctx context.Context) (uint32, contract.Records, error) {
	if err := s.inTurn(ctx, "SELECT 'claim' WHERE 0"); err != nil {
		return 0, nil, err
	}
	objects, err := s.readObjects(ctx, "")
	if err != nil {
		return 0, nil, err
	}
	if !slices.ContainsFunc(objects, func(o *object) bool { return o.name == stateTable }) {
		if err := s.prepare(ctx); err != nil {
			return 0, nil, err
		}
	}
	epoch, records, err := s.read(ctx)
	if err != nil {
		return 0, nil, err
	}
	if records[restoreKey] != "" {
		return 0, nil, contract.Fatalf("a restore of %s is unfinished\n  let instep backup restore finish, or run it again; or drop %[1]s.%s to load every table anew", s.Address.Database, stateTable)
	}
	epoch++
	if epoch > math.MaxUint32 {
		return 0, nil, contract.Fatalf("%s.%s is damaged: it has no epoch left", s.Address.Database, stateTable)
	}
	s.mu.Lock()
	s.version, s.objects = epoch<<epochShift, map[string]*object{}
	for _, o := range objects {
		s.objects[o.name] = o
	}
	s.mu.Unlock()
	records[claimKey] = ""
	err = s.store(ctx, records, epoch<<epochShift)
	delete(records, claimKey)
	return uint32(epoch), records, err
}

// prepare makes the database and the state's table, if they are missing.
func (s *Sink) prepare(ctx context.Context) error {
	rows, err := s.db.Strings(ctx, "SELECT name FROM system.databases WHERE name = "+clickhouse.Literal(s.Address.Database))
	if err == nil && len(rows) == 0 {
		err = s.db.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+clickhouse.Ident(s.Address.Database))
	}
	if err == nil {
		err = s.db.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+s.db.Table(stateTable)+" (copy String, key String, value String, version UInt64) "+
			"ENGINE = ReplacingMergeTree(version) ORDER BY (copy, key) SETTINGS "+durable+", old_parts_lifetime = 60 "+
			"COMMENT 'The positions and schemas of the copies that instep keeps here'")
	}
	if clickhouse.Code(err) == codeAccessDenied {
		return contract.Fatalf("%w\n  instep check --sql prints the grants that are needed", err)
	}
	return err
}

// Prepare implements contract.Sink. Without transactions there is nothing to ready.
func (s *Sink) Prepare(context.Context, change.Position, []contract.TableAtCommit) (map[schema.TableID]error, error) {
	return nil, nil
}

// Commit implements contract.Sink.
func (s *Sink) Commit(ctx context.Context, records contract.Records) error {
	// A request has no epoch, so an earlier writer's removal of one would count.
	if slices.Contains(slices.Collect(maps.Values(records)), "") {
		if err := s.fence(ctx); err != nil {
			return err
		}
	}
	s.mu.Lock()
	s.version++
	version := s.version
	s.mu.Unlock()
	return s.store(ctx, records, version)
}

func (s *Sink) store(ctx context.Context, records contract.Records, version uint64) error {
	var copies, keys, values proto.ColStr
	var versions proto.ColUInt64
	for key, value := range records {
		copies.Append(s.Owner)
		keys.Append(key)
		values.Append(value)
		versions.Append(version)
	}
	input := proto.Input{{Name: "copy", Data: &copies}, {Name: "key", Data: &keys}, {Name: "value", Data: &values}, {Name: "version", Data: &versions}}
	if err := s.db.Do(ctx, ch.Query{Body: "INSERT INTO " + s.db.Table(stateTable) + " (copy, key, value, version) VALUES", Input: input}); err != nil {
		return fmt.Errorf("cannot store the copy's state: %w", err)
	}
	return nil
}

// Request implements contract.Sink.
func (s *Sink) Request(ctx context.Context, key, value string) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	return s.store(ctx, contract.Records{key: value}, 0)
}

// Requests implements contract.Sink. A writer that asks also learns if it has been deposed.
func (s *Sink) Requests(ctx context.Context) (contract.Records, error) {
	rows, err := s.selectState(ctx, fmt.Sprintf("key, value, toString(bitShiftRight(version, %d))", epochShift), " AND (version = 0 OR key = "+clickhouse.Literal(claimKey)+")")
	if err != nil {
		return nil, fmt.Errorf("cannot read the copy's state: %s", err.Error()) // whatever its code, it is not one table's fault
	}
	requests, claimed := contract.Records{}, ""
	for _, row := range rows {
		if row[0] == claimKey {
			claimed = row[2]
		} else {
			requests[row[0]] = row[1]
		}
	}
	switch epoch := s.epoch(); {
	case epoch == 0 || claimed == strconv.FormatUint(epoch, 10):
		return requests, nil
	case claimed == "":
		return nil, fmt.Errorf("the copy's state has gone from %s.%s", s.Address.Database, stateTable)
	}
	return nil, errors.New("another process has taken the copy over")
}

func (s *Sink) epoch() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version >> epochShift
}

// fence fails unless this is still the copy's writer.
func (s *Sink) fence(ctx context.Context) error {
	if s.epoch() == 0 {
		return errors.New("the copy has not been claimed")
	}
	_, err := s.Requests(ctx)
	return err
}

// claimed reports whether this is, or was, the copy's writer.
func (s *Sink) claimed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version != 0
}
