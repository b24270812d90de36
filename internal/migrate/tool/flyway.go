package tool

import (
	"context"
	"fmt"
	"hash/crc32"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
)

// Flyway has a row for each event: a migration, its failure, its undoing, or a baseline.
var Flyway = &Tool{
	Name:          "Flyway",
	TableVariable: "FLYWAY_TABLE",
	InTransaction: true,
	table:         "flyway_schema_history",
	columns: []string{
		"installed_rank", "script", "version", "description", "type", "checksum", "installed_by", "installed_on", "execution_time", "success",
	},
	read:   readFlyway,
	record: recordFlyway,
	lock:   lockFlyway,
	expand: expandFlyway,
}

// FlywayName splits a file's path into its version and its description, as Flyway's table has them.
func FlywayName(file string) (version, description string) {
	const longest = 200
	stem := strings.TrimSuffix(path.Base(file), path.Ext(file))
	version, description, _ = strings.Cut(stem[1:], "__")
	description = strings.ReplaceAll(description, "_", " ")
	if runes := []rune(description); len(runes) > longest {
		description = string(runes[:longest-3]) + "..."
	}
	return strings.ReplaceAll(version, "_", "."), description
}

// FlywayChecksum is the CRC-32 of a text's lines without their ends, as a signed number.
func FlywayChecksum(text string) string {
	joined := strings.NewReplacer("\r", "", "\n", "").Replace(text)
	return strconv.Itoa(int(int32(crc32.ChecksumIEEE([]byte(joined)))))
}

func readFlyway(ctx context.Context, t *table, into *history.ToolHistory) error {
	rows, err := t.rows(ctx, "version, description, type, script, checksum, success", "installed_rank")
	for _, row := range rows {
		description, kind, script, checksum := row[1], row[2], row[3], row[4]
		if !isTrue(row[5]) {
			return fmt.Errorf("%s has failed under Flyway, as %s shows\n  undo what it has done, and run flyway repair", script, t.name)
		}
		version, versioned := history.ParseVersion(row[0])
		key := version
		if !versioned {
			key = history.NamedID(description)
		}
		switch {
		case kind == "SCHEMA":
		case kind == "DELETE", strings.HasPrefix(kind, "UNDO_"):
			delete(into.Entries, key)
		case kind == "BASELINE":
			into.Baseline = version
		case strings.HasSuffix(kind, "_BASELINE"):
			into.Baseline = version
			into.Entries[history.CumulativeID(version)] = history.ToolEntry{Checksum: checksum, Stamp: checksum}
		default:
			into.Entries[key] = history.ToolEntry{Checksum: checksum, Stamp: checksum}
		}
	}
	return err
}

func recordFlyway(t *table, m history.Migration, took time.Duration) string {
	literal := t.server.Literal
	number, description := FlywayName(m.File)
	version, kind := literal(number), "SQL"
	switch m.Kind {
	case history.Repeatable:
		version = "NULL"
	case history.Cumulative:
		kind = "SQL_BASELINE"
	}
	return fmt.Sprintf("INSERT INTO %s (installed_rank, version, description, type, script, checksum, installed_by, execution_time, success) "+
		"SELECT coalesce(max(installed_rank), 0) + 1, %s, %s, %s, %s, %s, %s, %d, true FROM %[1]s",
		t.quoted(), version, literal(description), literal(kind), literal(m.File), m.ToolChecksums[0], literal(t.session.User), int32(took.Milliseconds()))
}

// lockFlyway goes by Java's hash of the table's quoted name.
func lockFlyway(t *table) *history.ToolLock {
	const flywayInASCII = 0x466c79776179
	var hash int32
	for _, unit := range utf16.Encode([]rune(t.quoted())) {
		hash = 31*hash + int32(unit)
	}
	return &history.ToolLock{Keys: []int64{flywayInASCII + int64(hash)}, Name: fmt.Sprintf("Flyway-%d", hash)}
}

// expandFlyway fills in placeholders, in comments and literals too.
func expandFlyway(t *table, m history.Migration) (history.Migration, error) {
	if m.Verbatim || t.settings.NoPlaceholders {
		return m, nil
	}
	var text strings.Builder
	number := 0
	for line := range strings.Lines(m.Source.Text) {
		number++
		for {
			before, rest, opened := strings.Cut(line, "${")
			name, after, closed := strings.Cut(rest, "}")
			if !opened || !closed {
				break
			}
			value, found := t.placeholder(strings.ToLower(name), m)
			if !found {
				return m, fmt.Errorf("%s:%d: the placeholder ${%s} has no value\n"+
					"  pass --placeholder %[3]s=VALUE or, if the text is meant as it is, set FLYWAY_PLACEHOLDER_REPLACEMENT=false",
					m.Source.Name, number, migrate.Abridge(name))
			}
			text.WriteString(before + value)
			line = after
		}
		text.WriteString(line)
	}
	m.Source.Text = text.String()
	if m.Kind == history.Repeatable { // it runs again when a value changes
		m.ToolChecksums = append([]string{FlywayChecksum(m.Source.Text)}, m.ToolChecksums...)
	}
	return m, nil
}

func (t *table) placeholder(name string, m history.Migration) (value string, found bool) {
	value, found = t.settings.Placeholders[name]
	if found {
		return value, true
	}
	value = map[string]string{
		"flyway:defaultschema": t.session.Schema,
		"flyway:user":          t.session.User,
		"flyway:database":      t.session.Database,
		"flyway:table":         t.name.Table,
		"flyway:filename":      path.Base(m.File),
		"flyway:timestamp":     t.settings.Started.Format(time.DateTime),
	}[name]
	return value, value != ""
}
