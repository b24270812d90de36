package tool

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"time"

	"github.com/google/uuid"

	"instep/internal/migrate/history"
)

// Prisma has a row for each attempt at a migration, with the name of its folder.
var Prisma = &Tool{
	Name:    "Prisma",
	table:   "_prisma_migrations",
	columns: []string{"migration_name", "checksum", "id", "finished_at", "logs", "rolled_back_at", "started_at", "applied_steps_count"},
	create:  createPrisma,
	read:    readPrisma,
	record:  recordPrisma,
	lock:    lockPrisma,
}

// prismaBar is the id and the name of an unfinished entry, which turns Prisma away.
const prismaBar = "instep_is_migrating"

func lockPrisma(t *table) *history.ToolLock {
	if !t.onPostgres() {
		return &history.ToolLock{Name: "prisma_migrate"}
	}
	const bar = "INSERT INTO %s (id, checksum, migration_name) VALUES ('" + prismaBar + "', '', '" + prismaBar + "') ON CONFLICT DO NOTHING"
	const unbar = "DELETE FROM %s WHERE id = '" + prismaBar + "'"
	return &history.ToolLock{Keys: []int64{72707369}, BarSQL: t.ifPresent(bar), UnbarSQL: t.ifPresent(unbar)}
}

// SHA256Checksums are those of a file as it is, and with either kind of line end. The first is what Prisma and Drizzle write.
func SHA256Checksums(file []byte) (sums []string) {
	unix := bytes.ReplaceAll(file, []byte("\r\n"), []byte("\n"))
	for _, text := range [][]byte{file, unix, bytes.ReplaceAll(unix, []byte("\n"), []byte("\r\n"))} {
		sum := sha256.Sum256(text)
		unpadded := "" // as an early Prisma wrote it
		for _, b := range sum {
			unpadded += fmt.Sprintf("%x", b)
		}
		sums = append(sums, fmt.Sprintf("%x", sum), unpadded)
	}
	return sums
}

func createPrisma(t *table) string {
	return fmt.Sprintf("CREATE TABLE %s (id varchar(36) PRIMARY KEY, checksum varchar(64) NOT NULL, finished_at %s, "+
		"migration_name varchar(255) NOT NULL, logs text, rolled_back_at %[2]s, started_at %[2]s NOT NULL DEFAULT %s, "+
		"applied_steps_count %s NOT NULL DEFAULT 0)%s",
		t.quoted(),
		t.either("timestamptz", "datetime(3)"),
		t.either("now()", "CURRENT_TIMESTAMP(3)"),
		t.either("integer", "integer unsigned"),
		t.either("", " CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci"))
}

func readPrisma(ctx context.Context, t *table, into *history.ToolHistory) error {
	rows, err := t.rows(ctx, "migration_name, checksum, finished_at IS NOT NULL, rolled_back_at IS NOT NULL", "started_at")
	for _, row := range rows {
		switch finished, rolledBack := isTrue(row[2]), isTrue(row[3]); {
		case rolledBack:
		case finished:
			into.Entries[history.NamedID(row[0])] = history.ToolEntry{Checksum: row[1], Stamp: row[1]}
		default:
			return fmt.Errorf("the migration %s has failed under Prisma, or is still running, as %s shows\n"+
				"  undo it and run prisma migrate resolve --rolled-back %[1]s, or finish it by hand and give --applied", row[0], t.name)
		}
	}
	return err
}

func recordPrisma(t *table, m history.Migration, took time.Duration) string {
	// Prisma compares the order of the starts with that of the folders, so no two may be equal.
	start := time.Now().Add(-took).Truncate(time.Millisecond)
	if !start.After(t.lastStart) {
		start = t.lastStart.Add(time.Millisecond)
	}
	t.lastStart = start
	literal := func(at time.Time) string {
		return t.server.Literal(at.UTC().Format("2006-01-02 15:04:05.000") + t.either("+00", ""))
	}
	return fmt.Sprintf("INSERT INTO %s (id, checksum, migration_name, started_at, finished_at, applied_steps_count) VALUES (%s, %s, %s, %s, %s, 1)",
		t.quoted(), t.server.Literal(uuid.NewString()), t.server.Literal(m.ToolChecksums[0]), t.server.Literal(path.Dir(m.File)),
		literal(start), literal(start.Add(took)))
}
