// Package edit reads the changes that users make to a table's schema.
package edit

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"instep/internal/lake"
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
type Step func(*draft) error

// Steps are made in their order.
type Steps []Step

type draft struct {
	*schema.Table
	// lastBefore is the id after which the columns are new.
	lastBefore schema.ColumnID
	defaults   map[schema.ColumnID]string
}

// Apply is a lake.Edit.
func (s Steps) Apply(t *schema.Table) (map[schema.ColumnID]schema.Value, error) {
	d := &draft{t, t.LastID, map[schema.ColumnID]string{}}
	for _, step := range s {
		if err := step(d); err != nil {
			return nil, lake.Incompatible{Reason: err.Error()}
		}
	}
	filled := map[schema.ColumnID]schema.Value{}
	for _, c := range t.Columns {
		var err error
		if text, has := d.defaults[c.ID]; has {
			filled[c.ID], err = values.Parse(c.Type, text)
		}
		if t.IsKey(c.ID) && !c.NotNull {
			err = errors.New("it is part of the key, and so cannot be nullable")
		}
		if err != nil {
			return nil, lake.Incompatible{Reason: fmt.Sprintf("column %s: %v", c.Name, err)}
		}
	}
	return filled, nil
}

func (d *draft) find(name string) (*schema.Column, error) {
	if i := slices.IndexFunc(d.Columns, func(c schema.Column) bool { return c.Name == name }); i >= 0 {
		return &d.Columns[i], nil
	}
	return nil, fmt.Errorf("the table has no column %s", name)
}

// free says why no column can be given a name.
func (d *draft) free(name string) error {
	if name == "" || !utf8.ValidString(name) {
		return errors.New("a column's name must be UTF-8, and not empty")
	}
	if c, _ := d.find(name); c != nil { // that it is missing is what is hoped for
		return fmt.Errorf("the table has a column %s already", name)
	}
	return nil
}

func on(name string, change func(*draft, *schema.Column) error) Step {
	return func(d *draft) error {
		c, err := d.find(name)
		if err != nil {
			return err
		}
		return change(d, c)
	}
}

// assignment reads COLUMN=TEXT, where both may hold an = too.
func assignment(text, form string, change func(*draft, *schema.Column, string) error) (Step, error) {
	name, _, ok := strings.Cut(text, "=")
	if !ok {
		return nil, errors.New("write it as " + form)
	}
	return func(d *draft) error {
		name := name
		for _, c := range d.Columns {
			if len(c.Name) > len(name) && strings.HasPrefix(text, c.Name+"=") {
				name = c.Name
			}
		}
		return on(name, func(d *draft, c *schema.Column) error { return change(d, c, text[len(name)+1:]) })(d)
	}, nil
}

// typed reads NAME=TYPE.
func typed(text string) (c schema.Column, err error) {
	i := strings.LastIndexByte(text, '=')
	if i < 0 {
		return c, errors.New("write it as NAME=TYPE")
	}
	typeName, notNull := strings.CutSuffix(strings.ToLower(strings.Join(strings.Fields(text[i+1:]), " ")), " not null")
	c.Name, c.NotNull = text[:i], notNull
	c.Type, err = values.ParseType(typeName)
	return c, err
}

func add(text string) (Step, error) {
	c, err := typed(text)
	return func(d *draft) error {
		if err := d.free(c.Name); err != nil {
			return err
		}
		d.LastID++
		d.Columns = append(d.Columns, schema.Column{ID: d.LastID, Name: c.Name, Type: c.Type, NotNull: c.NotNull})
		return nil
	}, err
}

func retype(text string) (Step, error) {
	to, err := typed(text)
	return on(to.Name, func(_ *draft, c *schema.Column) error {
		c.Type, c.NotNull = to.Type, c.NotNull || to.NotNull
		return nil
	}), err
}

func fill(text string) (Step, error) {
	return assignment(text, "NAME=VALUE", func(d *draft, c *schema.Column, value string) error {
		if c.ID <= d.lastBefore {
			return fmt.Errorf("column %s is not being added, and a default is only for the rows that are older than their column", c.Name)
		}
		d.defaults[c.ID] = value
		return nil
	})
}

func rename(text string) (Step, error) {
	return assignment(text, "OLD=NEW", func(d *draft, c *schema.Column, name string) error {
		if err := d.free(name); err != nil && name != c.Name {
			return err
		}
		c.Name = name
		return nil
	})
}

func drop(name string) (Step, error) {
	return on(name, func(d *draft, c *schema.Column) error {
		i := d.Index(c.ID)
		d.Columns = slices.Delete(d.Columns, i, i+1)
		return nil
	}), nil
}

func require(notNull bool) func(string) (Step, error) {
	return func(name string) (Step, error) {
		return on(name, func(_ *draft, c *schema.Column) error {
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
	return func(d *draft) error {
		d.Key = nil
		for _, name := range names {
			c, err := d.find(name)
			if err != nil {
				return err
			}
			if d.IsKey(c.ID) {
				return fmt.Errorf("the key would have column %s twice", name)
			}
			d.Key, c.NotNull = append(d.Key, c.ID), true
		}
		return nil
	}, err
}
