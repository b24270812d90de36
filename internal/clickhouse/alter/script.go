package alter

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
	"instep/internal/config"
	"instep/internal/migrate"
)

// script implements migrate.Script.
type script struct {
	db      *clickhouse.DB
	system  systemTables
	journal *journal

	statements []*statement
	listed     []migrate.Statement // the same, as migrate sees them
}

// Load implements migrate.Database.
func (d *Database) Load(ctx context.Context, sources []migrate.Source) (migrate.Script, error) {
	s := &script{db: d.db, system: d.system, journal: d.journal}
	digest := sha256.New() // of the database and all statements so far
	fmt.Fprintf(digest, "%q", d.db.Address.Database)
	for _, source := range sources {
		if err := s.load(ctx, source, digest); err != nil {
			return nil, err
		}
	}
	if len(s.statements) == 0 {
		return nil, migrate.ErrEmpty
	}
	return s, nil
}

func (s *script) load(ctx context.Context, source migrate.Source, digest hash.Hash) error {
	if err := config.CheckUTF8(source.Name, source.Text); err != nil {
		return err
	}
	line := 1
	counted := 0
	origin := func(offset int) string { // offsets only rise
		line += strings.Count(source.Text[counted:offset], "\n")
		counted = offset
		return fmt.Sprintf("%s:%d", source.Name, line)
	}
	tokens, err := syntax.Lex(source.Text)
	if fault, ok := errors.AsType[*syntax.Error](err); ok {
		return fmt.Errorf("%s: %w", origin(fault.Offset), err)
	}
	pieces := tokens.Split(";")
	for i, piece := range pieces {
		listed := migrate.Statement{Origin: origin(piece[0].Start), EndsSource: i == len(pieces)-1, Directives: source.Directives}
		st, err := readStatement(piece.In(source.Text), piece, s.db.Address.Database)
		if err != nil {
			return fmt.Errorf("%s: %w", listed.Origin, err)
		}
		if err := s.checkSyntax(ctx, st); err != nil {
			return fmt.Errorf("%s: %w", listed.Origin, err)
		}
		for i := range piece { // a script is the same one with either kind of line end
			fmt.Fprintf(digest, "%q", strings.ReplaceAll(st.textOf(piece[i:i+1]), "\r\n", "\n"))
		}
		fmt.Fprint(digest, ";")
		listed.SQL = syntax.Redact(st.text)
		listed.Digest = hex.EncodeToString(digest.Sum(nil))
		if st.table.Table != "" {
			listed.Table = st.table.String()
		}
		if len(s.statements) > 0 {
			previous := s.statements[len(s.statements)-1]
			st.settings = slices.Concat(previous.settings, previous.sets)
		}
		s.statements = append(s.statements, st)
		s.listed = append(s.listed, listed)
	}
	return nil
}

// checkSyntax has the server parse a statement, or try the settings of a SET.
func (s *script) checkSyntax(ctx context.Context, st *statement) error {
	if st.isSet() {
		return send(ctx, s.db, "", "SELECT 1", st.sets)
	}
	if st.tokens.Begins("INSERT") && st.tokens.Index("VALUES", "FORMAT") >= 0 {
		return nil // its rows are not SQL
	}
	// It is sent as data, since the server would log a string with the passwords in it.
	var text proto.ColStr
	text.Append(st.text)
	err := s.db.Do(ctx, ch.Query{
		Body:          "SELECT length(formatQuery(text)) FROM statement",
		ExternalTable: "statement", ExternalData: proto.Input{{Name: "text", Data: &text}},
		Result: discard{}, OnResult: ignoreBlock,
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
func send(ctx context.Context, db *clickhouse.DB, queryID, sql string, settings []ch.Setting) error {
	return db.Do(ctx, ch.Query{Body: sql, QueryID: queryID, Settings: settings, Result: discard{}, OnResult: ignoreBlock})
}

func ignoreBlock(context.Context, proto.Block) error { return nil }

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
	return s.system.marks(ctx, names)
}

// Execute implements migrate.Script.
func (s *script) Execute(ctx context.Context, job *migrate.Job) error {
	st := s.statements[job.Run.Position.Done]
	digest := s.listed[job.Run.Position.Done].Digest
	if st.isSet() {
		return s.journal.advance(ctx, job, digest, false, false)
	}
	e := &execution{db: s.db, system: s.system, journal: s.journal, job: job}
	return e.run(ctx, st, digest)
}
