package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/syntax"
)

// stager builds tables in the scratch database. It can work on several at once.
type stager struct {
	host       *host.Host
	opts       Options
	names      *nameMap
	serial     *atomic.Int64
	space      *freeSpace
	downloader *downloader
}

// stagedTable is a table in the scratch database.
type stagedTable struct {
	name clickhouse.Name
	uuid string
}

// stage makes an item's table, with all its rows and no mutation left.
func (s *stager) stage(ctx context.Context, it *item) (err error) {
	table := it.saved.Storage()
	switch {
	case table.Intermediate != "":
		err = s.stageThroughIntermediate(ctx, it)
	case table.Replicated:
		err = s.stageReplicated(ctx, it)
	default:
		it.staged, err = s.build(ctx, it, s.names.definitionOf(it, table), partGroup{table.Parts, table.Mutations})
	}
	if err != nil {
		return fmt.Errorf("cannot restore %s: %w", it.to, err)
	}
	return nil
}

func (s *stager) createEmpty(ctx context.Context, it *item, d syntax.Definition) (stagedTable, error) {
	name := clickhouse.Name{Database: it.target.scratch, Table: fmt.Sprint("staged_", s.serial.Add(1))}
	table := stagedTable{name, it.target.newUUID()}
	return table, s.host.DB.Exec(ctx, d.Statement("CREATE", table.name, table.uuid))
}

// partGroup is parts whose versions can be compared with the same mutations' numbers.
type partGroup struct {
	parts     []*manifest.Part
	mutations []manifest.Mutation
}

// build makes a plain MergeTree table of parts, and waits for their mutations.
func (s *stager) build(ctx context.Context, it *item, d syntax.Definition, g partGroup) (stagedTable, error) {
	table, err := s.createEmpty(ctx, it, d)
	if err != nil || len(g.parts) == 0 {
		return table, err
	}
	if err := s.placeFiles(ctx, it, table.name, g); err != nil {
		return table, err
	}
	if err := s.checkLoaded(ctx, table.name); err != nil {
		return table, err
	}
	return table, s.awaitMutations(ctx, it, table.name)
}

// placeFiles puts parts and mutations in the folders of an empty table, which is detached for that.
func (s *stager) placeFiles(ctx context.Context, it *item, table clickhouse.Name, g partGroup) error {
	folders, err := openFolders(ctx, s.host, table)
	if err != nil {
		return err
	}
	defer folders.close()
	if err := s.space.reserve(folders, g.parts); err != nil {
		return err
	}
	if err := s.downloader.download(ctx, folders, g.parts); err != nil {
		return err
	}
	if err := s.host.DB.Exec(ctx, "DETACH TABLE "+table.SQL()+" SYNC"); err != nil {
		return err
	}
	for _, m := range g.mutations {
		commands, _ := s.names.rewrite(strings.Join(m.Commands, ", "), it, table)
		if err := folders.writeMutation(s.host.Files.Owner, m.Number, commands); err != nil {
			return err
		}
	}
	// An old table is dropped for these rows, so they must outlast a loss of power as that would have.
	if err := folders.install(g.parts, it.old != nil); err != nil {
		return err
	}
	return s.host.DB.Exec(ctx, "ATTACH TABLE "+table.SQL())
}

// checkLoaded fails if the server has detached a part that it could not load, which it does without an error.
func (s *stager) checkLoaded(ctx context.Context, table clickhouse.Name) error {
	rows, err := s.host.DB.Strings(ctx, "SELECT name FROM system.detached_parts WHERE "+table.Where()+" ORDER BY name")
	if err != nil || len(rows) == 0 {
		return err
	}
	return fmt.Errorf("the server, version %s, has refused its %s; the server's log says why", s.host.Version, manifest.NameSome("part",
		slices.Concat(rows...)))
}

func (s *stager) awaitMutations(ctx context.Context, it *item, table clickhouse.Name) error {
	_ = s.host.DB.Exec(ctx, "SYSTEM START MERGES "+table.SQL()) // it only wakes the table's scheduler
	for told := false; ; told = true {
		err := s.host.DB.AwaitMutationsOf(ctx, table, 10*time.Second)
		unfinished, ok := errors.AsType[clickhouse.UnfinishedError](err)
		switch {
		case !ok:
			return err
		case unfinished.Failure == "" && !told:
			s.opts.Transfer.Warnf("%s is waiting for its restored mutations; system.mutations shows them as those of %s", it.to, table)
		case unfinished.Failure == "":
		case s.opts.KeepFailing && !it.saved.Storage().Replicated:
			s.opts.Transfer.Warnf("%s is restored with its mutation %s failing: %s",
				it.to, syntax.Redact(unfinished.Command), unfinished.Failure)
			return nil
		default:
			return fmt.Errorf("its mutation %s fails: %s\n"+
				"  --keep-failing-mutations restores a table that is not Replicated with that mutation pending",
				syntax.Redact(unfinished.Command), unfinished.Failure)
		}
	}
}

// stageThroughIntermediate makes a table of another engine, and fills it from the MergeTree whose parts were saved.
func (s *stager) stageThroughIntermediate(ctx context.Context, it *item) error {
	table := it.saved.Storage()
	definition, err := syntax.ReadDefinition(table.Intermediate)
	if err != nil {
		return err
	}
	intermediate, err := s.build(ctx, it, definition, partGroup{parts: table.Parts})
	if err != nil {
		return err
	}
	it.staged, err = s.createEmpty(ctx, it, s.names.definitionOf(it, table))
	if err != nil {
		return err
	}
	columns, err := s.host.StoredColumns(ctx, intermediate.name)
	if err != nil {
		return err
	}
	insert := "INSERT INTO " + it.staged.name.SQL() + " (" + columns + ") SELECT " + columns + " FROM " + intermediate.name.SQL() + host.InOrder
	if err := s.host.DB.Exec(ctx, insert); err != nil {
		return err
	}
	return s.host.DB.Exec(ctx, "DROP TABLE "+intermediate.name.SQL()+" SYNC")
}
