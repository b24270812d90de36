package spec

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/rowkey"
)

// Mapping is how a shadow is filled from its table, and how a row is found on both.
type Mapping struct {
	// Key is the table's columns that identify a row, and KeyIndex the index on them.
	Key      []mysql.Column
	KeyIndex string

	// LookupKey is the shadow's columns that hold the key under its old types, and LookupIndex the index on them.
	// They are the key's own columns, unless converting those changes their order or equality.
	// Then they are virtual columns, and ConvertsKey is set.
	LookupKey   []string
	LookupIndex string
	ConvertsKey bool

	Fills    []Fill
	Numbered string // a new AUTO_INCREMENT column

	// SQLMode and TimeZone are the settings under which rows are copied.
	SQLMode  string
	TimeZone string
}

// Fill is a column of the shadow that an INSERT must name.
type Fill struct {
	To       mysql.Column
	From     mysql.Column // unless Constant is set
	Constant string
}

// NewMapping fails if the table's rows cannot be copied and followed through the change.
func NewMapping(r *Rebuild) (*Mapping, error) {
	m := &Mapping{TimeZone: r.Settings.TimeZone}
	if err := m.chooseKey(r); err != nil {
		return nil, err
	}
	m.chooseLookupKey(r)
	if err := m.chooseFills(r); err != nil {
		return nil, err
	}
	m.chooseSQLMode(r)
	if err := m.chooseTimeZone(r); err != nil {
		return nil, err
	}
	if err := checkSelfReferences(r); err != nil {
		return nil, err
	}
	return m, nil
}

// chooseKey prefers the first unique index, which is the one that minimal row images hold.
func (m *Mapping) chooseKey(r *Rebuild) error {
	for _, prefix := range []bool{false, true} {
		for _, index := range r.Before.Indexes {
			if !index.Unique || !index.BTree || !index.Visible || index.Prefix != prefix {
				continue
			}
			m.Key = r.identifies(index)
			if m.Key != nil {
				m.KeyIndex = index.Name
				return nil
			}
		}
	}
	return Obstaclef("%s has no usable key: a rebuild needs a primary key, or a unique key on NOT NULL columns, "+
		"whose columns the change keeps\n"+
		"  add such a key in a statement of its own first, or keep those columns for now", r.Before.Name)
}

// identifies returns a unique index's columns if they identify a row before and after the change.
func (c *Change) identifies(index mysql.Index) []mysql.Column {
	var columns []mysql.Column
	for _, name := range index.Columns {
		old, i := c.Before.Column(name)
		now, kept := c.TargetColumn(name)
		if i < 0 || !kept || old.Nullable || old.Virtual || old.Family() == mysql.Other {
			return nil
		}
		if now.Generated && !slices.Contains(c.After.Definition.Columns, c.Before.Definition.Columns[i]) {
			return nil
		}
		columns = append(columns, old)
	}
	return columns
}

func (m *Mapping) chooseFills(r *Rebuild) error {
	zeroDates := !r.Settings.strict() || !r.Settings.hasMode("NO_ZERO_DATE")
	for _, to := range r.After.Columns {
		from, kept := r.SourceColumn(to.Name)
		switch {
		case to.Generated:
		case kept:
			m.Fills = append(m.Fills, Fill{To: to, From: from})
		case to.AutoIncrement:
			m.Numbered = to.Name
		case to.DefaultNow:
			m.Fills = append(m.Fills, Fill{To: to, Constant: r.moment(to.Scale)}) // one for all old rows
		case !to.Nullable && !to.HasDefault:
			value := implicitDefault(to, zeroDates)
			if value == "" {
				return fmt.Errorf("the server has no value to give the old rows of new %s column %s\n"+
					"  give it a DEFAULT, or allow NULL", to.Base, to.Name)
			}
			m.Fills = append(m.Fills, Fill{To: to, Constant: value})
		}
	}
	if len(m.Fills) == 0 {
		return Obstaclef("the change keeps no column that can be written")
	}
	return nil
}

// chooseSQLMode is always strict, so that nothing is cut or replaced. Of the user's modes it keeps
// those that bear on values, and none that changes parsing.
func (m *Mapping) chooseSQLMode(r *Rebuild) {
	modes := []string{"STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO"}
	keep := []string{"ERROR_FOR_DIVISION_BY_ZERO", "TIME_TRUNCATE_FRACTIONAL", "NO_UNSIGNED_SUBTRACTION"}
	if r.InPlace {
		modes = append(modes, "ALLOW_INVALID_DATES")
	} else {
		keep = append(keep, "ALLOW_INVALID_DATES")
	}
	// A new NOT NULL TIMESTAMP without a default is filled with the zero date.
	fillsZero := slices.ContainsFunc(m.Fills, func(f Fill) bool { return f.Constant != "" && !f.To.DefaultNow && IsTimestamp(f.To) })
	if r.Settings.strict() && !r.InPlace && !fillsZero {
		keep = append(keep, "NO_ZERO_DATE", "NO_ZERO_IN_DATE")
	}
	for mode := range strings.SplitSeq(r.Settings.SQLMode, ",") {
		if slices.Contains(keep, mode) {
			modes = append(modes, mode)
		}
	}
	m.SQLMode = strings.Join(modes, ",")
}

func (s Settings) hasMode(mode string) bool {
	return slices.Contains(strings.Split(s.SQLMode, ","), mode)
}

func (s Settings) strict() bool {
	return s.hasMode("STRICT_TRANS_TABLES") || s.hasMode("STRICT_ALL_TABLES")
}

// chooseTimeZone keeps the user's zone, in which ALTER TABLE would convert times, unless a key
// holds a TIMESTAMP: the log gives those in UTC, and a local time may name two of them.
func (m *Mapping) chooseTimeZone(r *Rebuild) error {
	keys := slices.Clone(m.Key)
	for _, c := range m.Key {
		now, _ := r.TargetColumn(c.Name)
		keys = append(keys, now)
	}
	for _, fk := range r.After.Parents {
		for _, name := range fk.Columns {
			c, _ := r.After.Column(name)
			keys = append(keys, c)
		}
	}
	i := slices.IndexFunc(keys, IsTimestamp)
	if i < 0 {
		return nil
	}
	m.TimeZone = "+00:00"
	if name := r.ZoneDependent(); name != "" && !r.Settings.UTC {
		return Obstaclef("%s depends on the session's time zone, but with TIMESTAMP column %s in a key the copy must run in UTC\n"+
			"  put SET time_zone = '+00:00' before the statement if that is the result you want", name, keys[i].Name)
	}
	return nil
}

// checkSelfReferences refuses a new foreign key that could be checked only against the finished shadow.
func checkSelfReferences(r *Rebuild) error {
	for _, fk := range r.ValidatedKeys() {
		for _, name := range fk.ParentColumns {
			now, _ := r.After.Column(name)
			if old, kept := r.SourceColumn(name); fk.Parent == r.Before.Name && (!kept || !KeepsKeys(old, now)) {
				return Obstaclef("foreign key %s refers to column %s, which the same statement adds or converts\n"+
					"  add the foreign key in a statement of its own", fk.Name, name)
			}
		}
	}
	return nil
}

// DeferrableIndexes returns the indexes at the end of the plain ones that the copy can do without.
// Only a run at the end will do, since a table lists its indexes in the order they were made.
func (m *Mapping) DeferrableIndexes(after *mysql.Table) []mysql.Index {
	indexes := after.Indexes
	if after.HasLongUnique() {
		return nil // MariaDB adds no index in place beside a unique key on long values
	}
	for len(indexes) > 0 && strings.HasPrefix(after.Definition.Indexes[len(indexes)-1].SQL, "FULLTEXT") { // always listed last
		indexes = indexes[:len(indexes)-1]
	}
	from := len(indexes)
	for ; from > 0; from-- {
		index := indexes[from-1]
		first, _ := after.Column(index.Columns[0])
		followsKey := slices.ContainsFunc(after.Parents, func(fk mysql.ForeignKey) bool { return index.LeadsWith(fk.Columns) })
		// What is computed as it is indexed may depend on the settings of the copy's sessions.
		computed := slices.ContainsFunc(index.Columns, func(name string) bool {
			c, i := after.Column(name)
			return i < 0 || c.Virtual
		})
		if index.Unique || !index.BTree || index.Name == m.LookupIndex || first.AutoIncrement || followsKey || computed {
			break
		}
	}
	return indexes[from:]
}

// MaxChunkRows is how many rows a chunk may have, so that all of its keys fit in memory.
func (m *Mapping) MaxChunkRows() int {
	const keyMemory = 8 << 20
	return min(100_000, keyMemory/rowkey.New("", m.Key).MaxBytes())
}
