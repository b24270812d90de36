package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/mysql/syntax"
)

func where(schemaColumn, nameColumn string, name syntax.Name) string {
	return " WHERE " + schemaColumn + " = " + syntax.Literal(name.Schema) + " AND " + nameColumn + " = " + syntax.Literal(name.Name)
}

func whereTable(name syntax.Name) string { return where("table_schema", "table_name", name) }

// Exists reports whether a table or view has the name.
func (db *DB) Exists(ctx context.Context, name syntax.Name) (bool, error) {
	rows, err := db.Query(ctx, "SELECT 1 FROM information_schema.tables"+whereTable(name))
	return len(rows) > 0, err
}

// Table reads a table from the catalog. It returns nil if no base table has the name.
func (db *DB) Table(ctx context.Context, name syntax.Name) (*Table, error) {
	rows, err := db.Query(ctx, "SELECT /*+ SET_VAR(information_schema_stats_expiry = 0) */ table_schema, table_name, engine, table_rows, "+
		"data_length + index_length FROM information_schema.tables"+whereTable(name)+
		" AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')")
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	row := rows[0]
	t := &Table{Name: syntax.Name{Schema: row.Text(0), Name: row.Text(1)}, Engine: row.Text(2), Rows: row.Int(3), Bytes: row.Int(4)}
	if err := db.readParts(ctx, name, t); err != nil {
		return nil, fmt.Errorf("cannot read the definition of %s: %w", name, err)
	}
	position := func(index Index) int {
		return slices.IndexFunc(t.Definition.Indexes, func(item syntax.Item) bool { return item.Name == index.Name })
	}
	slices.SortFunc(t.Indexes, func(a, b Index) int { return position(a) - position(b) })
	return t, nil
}

func (db *DB) readParts(ctx context.Context, name syntax.Name, t *Table) (err error) {
	t.Definition, err = db.Definition(ctx, name)
	if err != nil {
		return err
	}
	t.Columns, err = db.Columns(ctx, name)
	if err != nil {
		return err
	}
	t.Indexes, err = db.indexes(ctx, name)
	if err != nil {
		return err
	}
	t.Parents, err = db.Parents(ctx, name)
	if err != nil {
		return err
	}
	t.Children, err = db.Children(ctx, name)
	if err != nil {
		return err
	}
	t.Triggers, err = db.Triggers(ctx, name)
	return err
}

// Definition reads SHOW CREATE TABLE.
func (db *DB) Definition(ctx context.Context, name syntax.Name) (syntax.Definition, error) {
	row, err := QueryRow(ctx, db, "SHOW CREATE TABLE "+name.SQL())
	if err != nil {
		return syntax.Definition{}, err
	}
	return syntax.ParseDefinition(row.Text(1)), nil
}

// Columns reads a table's columns, in order.
func (db *DB) Columns(ctx context.Context, name syntax.Name) ([]Column, error) {
	rows, err := db.Query(ctx, "SELECT column_name, data_type, column_type, character_set_name, collation_name, character_maximum_length, "+
		"COALESCE(numeric_scale, datetime_precision), is_nullable = 'YES', column_default, extra "+
		"FROM information_schema.columns"+whereTable(name)+" ORDER BY ordinal_position")
	columns := make([]Column, len(rows))
	for i, row := range rows {
		extra := row.Text(9)
		hasDefault := !row.IsNull(8)
		computed := strings.Contains(extra, "DEFAULT_GENERATED")
		if db.IsMariaDB() { // it shows a default as SQL
			ts := syntax.Lex(row.Text(8), syntax.Mode{})
			hasDefault = hasDefault && row.Text(8) != "NULL"
			computed = ts.Contains("(") || ts.At(0).Kind == syntax.QuotedName
		}
		now := computed && strings.HasPrefix(strings.ToUpper(row.Text(8)), "CURRENT_TIMESTAMP") && !strings.Contains(row.Text(8), " ")
		columns[i] = Column{
			Name: row.Text(0), Base: row.Text(1), Type: row.Text(2), Charset: row.Text(3), Collation: row.Text(4),
			Length: row.Int(5), Scale: row.Int(6), Nullable: row.Bool(7),
			HasDefault: hasDefault, DefaultNow: now, DefaultExpr: computed && !now,
			Generated:     strings.Contains(extra, " GENERATED"),
			Virtual:       strings.Contains(extra, "VIRTUAL GENERATED"),
			AutoIncrement: strings.Contains(extra, "auto_increment"),
		}
	}
	return columns, err
}

func (db *DB) indexes(ctx context.Context, name syntax.Name) ([]Index, error) {
	visible := db.Either("is_visible", "IF(ignored = 'NO', 'YES', 'NO')")
	rows, err := db.Query(ctx, "SELECT index_name, non_unique, index_type, "+visible+", sub_part, column_name "+
		"FROM information_schema.statistics"+whereTable(name)+" ORDER BY index_name, seq_in_index")
	var indexes []Index
	for _, row := range rows {
		if len(indexes) == 0 || indexes[len(indexes)-1].Name != row.Text(0) {
			indexes = append(indexes, Index{
				Name:    row.Text(0),
				Unique:  !row.Bool(1),
				BTree:   row.Text(2) == "BTREE",
				Visible: row.Text(3) == "YES",
			})
		}
		index := &indexes[len(indexes)-1]
		index.Prefix = index.Prefix || !row.IsNull(4)
		index.Columns = append(index.Columns, row.Text(5))
	}
	return indexes, err
}

// Parents reads a table's own foreign keys.
func (db *DB) Parents(ctx context.Context, name syntax.Name) ([]ForeignKey, error) {
	rules, err := db.Query(ctx, "SELECT constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints"+
		where("constraint_schema", "table_name", name)+" ORDER BY constraint_name")
	if err != nil || len(rules) == 0 {
		return nil, err
	}
	parts, err := db.Query(ctx, "SELECT constraint_name, table_schema, table_name, column_name, "+
		"referenced_table_schema, referenced_table_name, referenced_column_name FROM information_schema.key_column_usage"+
		whereTable(name)+" AND referenced_table_name IS NOT NULL ORDER BY ordinal_position")
	if err != nil {
		return nil, err
	}
	indexes, err := db.indexes(ctx, name)
	keys := make([]ForeignKey, len(rules))
	for i, rule := range rules {
		fk := ForeignKey{Name: rule.Text(0), OnDelete: rule.Text(1), OnUpdate: rule.Text(2), Spelled: db.IsMariaDB()}
		for _, part := range parts {
			if part.Text(0) == fk.Name {
				fk.Child = syntax.Name{Schema: part.Text(1), Name: part.Text(2)}
				fk.Columns = append(fk.Columns, part.Text(3))
				fk.Parent = syntax.Name{Schema: part.Text(4), Name: part.Text(5)}
				fk.ParentColumns = append(fk.ParentColumns, part.Text(6))
			}
		}
		fk.Indexes = Supporting(indexes, fk.Columns)
		keys[i] = fk
	}
	return keys, err
}

// Children reads other tables' foreign keys to a table, as far as the account can see them.
func (db *DB) Children(ctx context.Context, name syntax.Name) ([]ForeignKey, error) {
	rows, err := db.Query(ctx, "SELECT DISTINCT constraint_schema, table_name FROM information_schema.referential_constraints"+
		where("unique_constraint_schema", "referenced_table_name", name)+" ORDER BY 1, 2")
	if err != nil {
		return nil, err
	}
	var children []ForeignKey
	for _, row := range rows {
		keys, err := db.Parents(ctx, syntax.Name{Schema: row.Text(0), Name: row.Text(1)})
		if err != nil {
			return nil, err
		}
		for _, fk := range keys {
			if db.Fold(fk.Parent) == db.Fold(name) && db.Fold(fk.Child) != db.Fold(name) {
				children = append(children, fk)
			}
		}
	}
	return children, nil
}

// ForeignKeys reads the keys at both ends of a table, its own first.
func (db *DB) ForeignKeys(ctx context.Context, name syntax.Name) ([]ForeignKey, error) {
	parents, err := db.Parents(ctx, name)
	if err != nil {
		return nil, err
	}
	children, err := db.Children(ctx, name)
	return append(parents, children...), err
}

// AllChildren names every table with a foreign key to the table, also those that the account
// cannot see. It needs PROCESS.
func (db *DB) AllChildren(ctx context.Context, name syntax.Name) ([]syntax.Name, error) {
	path := db.Fold(name).Schema + "/" + db.Fold(name).Name
	decoded := func(column string) string { // MariaDB spells them as file names
		const part = "CONVERT(CONVERT(CAST(SUBSTRING_INDEX(%s, '/', %d) AS BINARY) USING filename) USING utf8mb4)"
		return db.Either(column, "CONCAT("+fmt.Sprintf(part, column, 1)+", '/', "+fmt.Sprintf(part, column, -1)+")")
	}
	rows, err := db.Query(ctx, "SELECT DISTINCT "+decoded("for_name")+", "+decoded("ref_name")+" FROM "+db.InnoDB("foreign")+
		" WHERE "+decoded("ref_name")+" = "+syntax.Literal(path))
	var names []syntax.Name
	for _, row := range rows {
		if schema, table, _ := strings.Cut(row.Text(0), "/"); db.foldsNames || row.Text(1) == path {
			names = append(names, syntax.Name{Schema: schema, Name: table})
		}
	}
	return names, err
}

// InnoDB names one of the views of InnoDB's dictionary: tables, indexes or foreign.
func (db *DB) InnoDB(view string) string {
	return "information_schema." + db.Either("innodb_", "innodb_sys_") + view
}

// TriggerNames lists a table's triggers in firing order. Without the TRIGGER privilege it finds none.
func (db *DB) TriggerNames(ctx context.Context, name syntax.Name) ([]string, error) {
	rows, err := db.triggerRows(ctx, name)
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = row.Text(0)
	}
	return names, err
}

func (db *DB) triggerRows(ctx context.Context, name syntax.Name) ([]Row, error) {
	return db.Query(ctx, "SELECT trigger_name, CONCAT(action_timing, ' ', event_manipulation), definer FROM information_schema.triggers"+
		where("event_object_schema", "event_object_table", name)+" ORDER BY 2, action_order")
}

// Triggers reads a table's triggers.
func (db *DB) Triggers(ctx context.Context, name syntax.Name) ([]Trigger, error) {
	rows, err := db.triggerRows(ctx, name)
	var triggers []Trigger
	for _, row := range rows {
		// information_schema has the body only after a lossy conversion; this has its very bytes.
		shown, err := QueryRow(ctx, db, "SHOW CREATE TRIGGER "+name.Sibling(row.Text(0)).SQL())
		if err != nil {
			return nil, err
		}
		t := Trigger{
			Name:      row.Text(0),
			When:      row.Text(1),
			Definer:   row.Text(2),
			SQLMode:   shown.Text(1),
			Charset:   shown.Text(3),
			Collation: shown.Text(4),
		}
		t.Body = []byte(syntax.TriggerBody(shown.Text(2), t.Mode()))
		if db.IsMariaDB() {
			t.Head = []byte(strings.TrimSuffix(shown.Text(2), string(t.Body)))
		}
		triggers = append(triggers, t)
	}
	return triggers, err
}

// Histograms maps a table's columns that have a histogram to the clause that would make it again.
func (db *DB) Histograms(ctx context.Context, name syntax.Name) (map[string]string, error) {
	if db.IsMariaDB() { // its own are kept by the table's name
		return nil, nil
	}
	rows, err := db.Query(ctx, `SELECT column_name, histogram->>'$."number-of-buckets-specified"', histogram->>'$."auto-update"' `+
		"FROM information_schema.column_statistics"+where("schema_name", "table_name", name))
	clauses := map[string]string{}
	for _, row := range rows {
		clauses[row.Text(0)] = fmt.Sprintf("WITH %d BUCKETS", row.Int(1))
		if row.Text(2) == "true" {
			clauses[row.Text(0)] += " AUTO UPDATE"
		}
	}
	return clauses, err
}

// HasRows reports whether the table holds a row that meets the condition.
func (db *DB) HasRows(ctx context.Context, name syntax.Name, condition string) (bool, error) {
	rows, err := db.Query(ctx, "SELECT 1 FROM "+name.SQL()+" WHERE "+condition+" LIMIT 1")
	return len(rows) > 0, err
}

// TableNames lists a schema's base tables, by their folded names.
func (db *DB) TableNames(ctx context.Context, schema string) ([]string, error) {
	rows, err := db.Query(ctx, "SELECT table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE' AND table_schema = "+
		syntax.Literal(schema))
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = db.Fold(syntax.Name{Name: row.Text(0)}).Name
	}
	return names, err
}

// CountUpTo counts a table's rows, and stops at the limit.
func (db *DB) CountUpTo(ctx context.Context, table syntax.Name, limit int) (int64, error) {
	row, err := QueryRow(ctx, db, fmt.Sprintf("SELECT COUNT(*) FROM (SELECT 1 FROM %s LIMIT %d) t", table.SQL(), limit))
	if err != nil {
		return 0, err
	}
	return row.Int(0), nil
}

// CreateTime tells a table from an earlier one of its name. It is "" if there is no such table.
func (db *DB) CreateTime(ctx context.Context, name syntax.Name) (string, error) {
	row, err := QueryRow(ctx, db, "SELECT MAX(create_time) FROM information_schema.tables"+whereTable(name))
	if err != nil {
		return "", err
	}
	return row.Text(0), nil
}

// StorageID changes when a table or one of its partitions is truncated, which fires no trigger.
func (db *DB) StorageID(ctx context.Context, t *Table) (string, error) {
	if t.Engine != "InnoDB" {
		return db.CreateTime(ctx, t.Name)
	}
	name := db.Fold(t.Name)
	pattern := "^"
	for _, r := range name.Schema + "\x00" + name.Name {
		switch {
		case r == 0:
			pattern += "/"
		case r == '_' || '0' <= r && r <= '9' || r < 128 && 'a' <= r|0x20 && r|0x20 <= 'z':
			pattern += string(r)
		default: // InnoDB may spell it as @ and a code
			pattern += "([^0-9A-Za-z_]|@[0-9A-Za-z]{2}|@[0-9a-f]{4})"
		}
	}
	row, err := QueryRow(ctx, db, "SELECT SUM(table_id) FROM "+db.InnoDB("tables")+" WHERE name REGEXP '"+pattern+"(#|$)'")
	if err != nil {
		return "", err
	}
	return row.Text(0), nil
}
