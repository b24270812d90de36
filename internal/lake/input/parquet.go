package input

import (
	"context"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	"instep/internal/lake/columnar"
	"instep/internal/lake/evolution"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

func readParquet(ctx context.Context, name string, from *os.File, s *evolution.Schema, each func([]schema.Value) error) error {
	r, err := columnar.NewForeignReader(from)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	wants, err := match(r.Fields, s)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	row := make([]schema.Value, len(wants))
	var stopped error
	err = r.Scan(ctx, wants, func(place int64, stored []schema.Value) error {
		if err := convert(row, stored, wants, s); err != nil {
			return fmt.Errorf("row %d: %w", place+1, err)
		}
		stopped = each(row)
		return stopped
	})
	if err != nil && stopped == nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return err
}

// match finds the table's columns in a file, by name.
func match(fields []columnar.Field, s *evolution.Schema) ([]columnar.Want, error) {
	wants := make([]columnar.Want, len(s.Columns))
	byName := places(s)
	for i := range wants {
		wants[i].Column = -1
	}
	for column, f := range fields {
		i, known := byName[f.Name]
		switch {
		case !known:
			return nil, unknown(s, f.Name)
		case wants[i].Column >= 0:
			return nil, misfit(f.Name, errTwice)
		}
		wants[i] = columnar.Want{Column: column, Type: f.Type}
	}
	return wants, nil
}

func convert(row, stored []schema.Value, wants []columnar.Want, s *evolution.Schema) (err error) {
	for i, c := range s.Columns {
		if !validText(wants[i].Type, stored[i]) {
			return misfit(c.Name, errors.New("it is not UTF-8"))
		}
		row[i], err = values.Convert(wants[i].Type, c.Type, stored[i])
		if err != nil {
			return misfit(c.Name, err)
		}
	}
	return checkNulls(s, row)
}

func validText(t schema.Type, v schema.Value) bool {
	if t.Kind != schema.Text || !t.Array {
		return t.Kind != schema.Text || utf8.Valid(v)
	}
	for element := range schema.Elements(v) {
		if !utf8.Valid(element) {
			return false
		}
	}
	return true
}
