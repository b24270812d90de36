package alter

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
	"instep/internal/migrate"
)

// script implements migrate.Script.
type script struct {
	*Database
	statements []*statement
	listed     []migrate.Statement
}

// Load implements migrate.Database.
func (d *Database) Load(ctx context.Context, sources []migrate.Source) (migrate.Script, error) {
	s := &script{Database: d}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", d.db.Database)
	var settings []ch.Setting
	for _, source := range sources {
		line, counted := 1, 0
		origin := func(offset int) string {
			line, counted = line+strings.Count(source.Text[counted:offset], "\n"), offset
			return fmt.Sprintf("%s:%d", source.Name, line)
		}
		tokens, err := syntax.Lex(source.Text)
		if fault, ok := errors.AsType[*syntax.Error](err); ok {
			return nil, fmt.Errorf("%s: %w", origin(fault.Offset), err)
		}
		pieces := tokens.Split(";")
		for i, piece := range pieces {
			listed := migrate.Statement{Origin: origin(piece[0].Start), EndsSource: i == len(pieces)-1}
			st, err := readStatement(piece.In(source.Text), piece, d.db.Database)
			if err == nil {
				err = d.checkSyntax(ctx, st)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", listed.Origin, err)
			}
			for i := range piece {
				fmt.Fprintf(hash, "%q", strings.ReplaceAll(st.of(piece[i:i+1]), "\r\n", "\n")) // a script is the same one with either kind of line end
			}
			fmt.Fprint(hash, ";")
			listed.SQL, listed.Digest = syntax.Redact(st.text), hex.EncodeToString(hash.Sum(nil))
			if st.table.Table != "" {
				listed.Table = st.table.String()
			}
			st.settings, settings = settings, slices.Concat(settings, st.sets)
			s.statements, s.listed = append(s.statements, st), append(s.listed, listed)
		}
	}
	if len(s.statements) == 0 {
		return nil, migrate.ErrEmpty
	}
	return s, nil
}

// checkSyntax has the server parse a statement, or try the settings of a SET.
func (d *Database) checkSyntax(ctx context.Context, st *statement) error {
	if st.isSet() {
		return d.send(ctx, "", "SELECT 1", st.sets)
	}
	if st.tokens.Begins("INSERT") && st.tokens.Index("VALUES", "FORMAT") >= 0 {
		return nil // its rows are not SQL
	}
	// It is sent as data, since the server would log a string with the passwords in it.
	var text proto.ColStr
	text.Append(st.text)
	err := d.db.Do(ctx, ch.Query{
		Body: "SELECT length(formatQuery(text)) FROM statement", ExternalTable: "statement", ExternalData: proto.Input{{Name: "text", Data: &text}},
		Result: discard{}, OnResult: func(context.Context, proto.Block) error { return nil },
	})
	if e, ok := errors.AsType[*clickhouse.Error](err); ok {
		e.Message, _, _ = strings.Cut(e.Message, ": while executing")
		if syntax.MayHoldSecret(st.text) {
			e.Message = "the statement cannot be parsed" // the server quotes it
		}
	}
	return err
}

// send runs a statement, and discards any rows that it gives.
func (d *Database) send(ctx context.Context, queryID, sql string, settings []ch.Setting) error {
	return d.db.Do(ctx, ch.Query{Body: sql, QueryID: queryID, Settings: settings, Result: discard{}, OnResult: func(context.Context, proto.Block) error { return nil }})
}

// discard reads blocks of any shape.
type discard struct{}

func (discard) DecodeResult(r *proto.Reader, version int, b proto.Block) error {
	return new(proto.Results).Auto().DecodeResult(r, version, b)
}

// Statements implements migrate.Script.
func (s *script) Statements() []migrate.Statement { return s.listed }

// Marks implements migrate.Script.
func (s *script) Marks(ctx context.Context, n int) (migrate.Marks, error) {
	var names []clickhouse.Name
	for _, st := range s.statements[:n] {
		names = append(names, st.named...)
	}
	return s.marks(ctx, names)
}

func (d *Database) marks(ctx context.Context, names []clickhouse.Name) (migrate.Marks, error) {
	marks := migrate.Marks{}
	if len(names) == 0 {
		return marks, nil
	}
	pairs := make([]string, len(names))
	for i, name := range names {
		pairs[i] = "(" + clickhouse.Literal(name.Database) + ", " + clickhouse.Literal(name.Table) + ")"
	}
	rows, err := d.db.Strings(ctx, "SELECT database, name, toString(uuid), hex(sipHash128(create_table_query)) FROM system.tables WHERE (database, name) IN ("+strings.Join(pairs, ", ")+")")
	for _, row := range rows {
		marks[row[0]+"."+row[1]] = migrate.Mark{Born: row[2], Shape: row[3]}
	}
	return marks, err
}
