// Package edit reads the changes that users make to a table's schema.
package edit

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"instep/internal/lake/evolution"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

// Kind is a kind of change.
type Kind struct {
	Name, Help string
	// Parse reads a change's argument.
	Parse func(string) (Step, error)
}

// Kinds lists them all.
var Kinds = []Kind{
	{"add", "add a column, as `NAME=TYPE` with an optional ' not null'", add},
	{"default", "what the rows so far read in a column that is being added, as `NAME=VALUE`", fill},
	{"drop", "drop the column of this `name`", drop},
	{"rename", "rename a column, as `OLD=NEW`", rename},
	{"type", "change a column's type, as `NAME=TYPE`, if every value converts exactly", retype},
	{"not-null", "refuse NULL in the column of this `name`", require(true)},
	{"nullable", "allow NULL in the column of this `name`", require(false)},
	{"key", "make these `columns`, parted by commas, the key and not null; '' for no key", key},
}

// Step is one change. Its error says why the table cannot take it.
type Step func(*editor) error

// Steps are made in their order.
type Steps []Step

// editor is a table that steps are changing.
type editor struct {
	table *schema.Table
	// lastBefore is the id after which the columns are new.
	lastBefore schema.ColumnID
	defaults   map[schema.ColumnID]string
}

// Apply is a lake.Edit.
func (s Steps) Apply(t *schema.Table) (map[schema.ColumnID]schema.Value, error) {
	e := &editor{t, t.LastID, map[schema.ColumnID]string{}}
	for _, step := range s {
		if err := step(e); err != nil {
			return nil, evolution.Incompatible{Reason: err.Error()}
		}
	}
	filled := map[schema.ColumnID]schema.Value{}
	for _, c := range t.Columns {
		var err error
		if text, has := e.defaults[c.ID]; has {
			filled[c.ID], err = values.Parse(c.Type, text)
		}
		if t.IsKey(c.ID) && !c.NotNull {
			err = errors.New("it is part of the key, and so cannot be nullable")
		}
		if err != nil {
			return nil, evolution.Incompatible{Reason: fmt.Sprintf("column %s: %v", c.Name, err)}
		}
	}
	return filled, nil
}

func (e *editor) find(name string) (*schema.Column, error) {
	if i := slices.IndexFunc(e.table.Columns, func(c schema.Column) bool { return c.Name == name }); i >= 0 {
		return &e.table.Columns[i], nil
	}
	return nil, fmt.Errorf("the table has no column %s", name)
}

// free says why no column can be given a name.
func (e *editor) free(name string) error {
	if name == "" || !utf8.ValidString(name) {
		return errors.New("a column's name must be UTF-8, and not empty")
	}
	if c, _ := e.find(name); c != nil { // that it is missing is what is hoped for
		return fmt.Errorf("the table has a column %s already", name)
	}
	return nil
}

func on(name string, change func(*editor, *schema.Column) error) Step {
	return func(e *editor) error {
		c, err := e.find(name)
		if err != nil {
			return err
		}
		return change(e, c)
	}
}

// assignment reads COLUMN=TEXT, where both may hold an = too.
func assignment(text, form string, change func(*editor, *schema.Column, string) error) (Step, error) {
	name, _, ok := strings.Cut(text, "=")
	if !ok {
		return nil, errors.New("write it as " + form)
	}
	return func(e *editor) error {
		name := name
		for _, c := range e.table.Columns {
			if len(c.Name) > len(name) && strings.HasPrefix(text, c.Name+"=") {
				name = c.Name
			}
		}
		return on(name, func(e *editor, c *schema.Column) error { return change(e, c, text[len(name)+1:]) })(e)
	}, nil
}

// typed reads NAME=TYPE.
func typed(text string) (c schema.Column, err error) {
	i := strings.LastIndexByte(text, '=')
	if i < 0 {
		return c, errors.New("write it as NAME=TYPE")
	}
	typeName, notNull := strings.CutSuffix(strings.ToLower(strings.Join(strings.Fields(text[i+1:]), " ")), " not null")
	c.Name = text[:i]
	c.NotNull = notNull
	c.Type, err = values.ParseType(typeName)
	return c, err
}

func add(text string) (Step, error) {
	c, err := typed(text)
	return func(e *editor) error {
		if err := e.free(c.Name); err != nil {
			return err
		}
		e.table.LastID++
		e.table.Columns = append(e.table.Columns, schema.Column{ID: e.table.LastID, Name: c.Name, Type: c.Type, NotNull: c.NotNull})
		return nil
	}, err
}

func retype(text string) (Step, error) {
	to, err := typed(text)
	return on(to.Name, func(_ *editor, c *schema.Column) error {
		c.Type = to.Type
		c.NotNull = c.NotNull || to.NotNull
		return nil
	}), err
}

func fill(text string) (Step, error) {
	return assignment(text, "NAME=VALUE", func(e *editor, c *schema.Column, value string) error {
		if c.ID <= e.lastBefore {
			return fmt.Errorf("column %s is not being added, and a default is only for the rows that are older than their column", c.Name)
		}
		e.defaults[c.ID] = value
		return nil
	})
}

func rename(text string) (Step, error) {
	return assignment(text, "OLD=NEW", func(e *editor, c *schema.Column, name string) error {
		if err := e.free(name); err != nil && name != c.Name {
			return err
		}
		c.Name = name
		return nil
	})
}

func drop(name string) (Step, error) {
	return on(name, func(e *editor, c *schema.Column) error {
		i := e.table.Index(c.ID)
		e.table.Columns = slices.Delete(e.table.Columns, i, i+1)
		return nil
	}), nil
}

func require(notNull bool) func(string) (Step, error) {
	return func(name string) (Step, error) {
		return on(name, func(_ *editor, c *schema.Column) error {
			c.NotNull = notNull
			return nil
		}), nil
	}
}

func key(text string) (_ Step, err error) {
	var names []string
	if text != "" {
		reader := csv.NewReader(strings.NewReader(text))
		reader.TrimLeadingSpace = true
		names, err = reader.Read()
	}
	return func(e *editor) error {
		e.table.Key = nil
		for _, name := range names {
			c, err := e.find(name)
			if err != nil {
				return err
			}
			if e.table.IsKey(c.ID) {
				return fmt.Errorf("the key would have column %s twice", name)
			}
			e.table.Key = append(e.table.Key, c.ID)
			c.NotNull = true
		}
		return nil
	}, err
}
