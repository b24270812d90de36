// Package input reads the files that users append to a table, and holds each row to its schema.
package input

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"instep/internal/blob"
	"instep/internal/lake/evolution"
	"instep/internal/schema"
)

// Read gives the rows of JSON Lines or Parquet. Name is what errors call the file.
func Read(ctx context.Context, name string, from *os.File, s *evolution.Schema, each func([]schema.Value) error) error {
	buffered := bufio.NewReaderSize(from, 1<<16)
	if magic, _ := buffered.Peek(len("PAR1")); string(magic) != "PAR1" { // a failure comes up again
		return readLines(ctx, name, buffered, s, each)
	}
	if info, err := from.Stat(); err == nil && info.Mode().IsRegular() {
		return readParquet(ctx, name, from, s, each)
	}
	// Parquet is read from its end, which a pipe does not allow.
	spool, err := blob.Scratch()
	if err != nil {
		return err
	}
	defer spool.Close()
	if _, err := io.Copy(spool, buffered); err != nil {
		return fmt.Errorf("cannot read %s: %w", name, err)
	}
	return readParquet(ctx, name, spool, s, each)
}

// misfit is a value that its column cannot hold.
func misfit(column string, why error) error { return fmt.Errorf("column %s: %w", column, why) }

var errTwice = errors.New("it is given twice")

func unknown(s *evolution.Schema, name string) error {
	if i := slices.IndexFunc(s.Columns, func(c evolution.Column) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
		return misfit(name, fmt.Errorf("the table spells it %s", s.Columns[i].Name))
	}
	return misfit(name, errors.New("the table has no such column; instep lake evolve adds one"))
}

func places(s *evolution.Schema) map[string]int {
	byName := map[string]int{}
	for i, c := range s.Columns {
		byName[c.Name] = i
	}
	return byName
}

func checkNulls(s *evolution.Schema, row []schema.Value) error {
	for i, v := range row {
		if v == nil && s.Columns[i].NotNull {
			return misfit(s.Columns[i].Name, errors.New("it is not null, and the row has no value for it"))
		}
	}
	return nil
}
