package syntax

import (
	"slices"
	"strings"
)

// Action is what a clause of ALTER TABLE does, as far as instep must know it.
type Action uint8

// The actions that instep tells apart.
const (
	OtherAction    Action = iota
	RenameColumn          // CHANGE or RENAME COLUMN: Name to NewName, which may be the same
	DropColumn            // Name
	DropForeignKey        // Name
	ChangeCheck           // DROP CHECK, ALTER CHECK or ALTER CONSTRAINT
	DropConstraint        // Name, which may be a key, a foreign key or a check
	RenameTable           // RENAME TO
	Algorithm             // Name is the algorithm
	Lock                  // Name is the level
	Repartition           // PARTITION BY or REMOVE PARTITIONING
	AddPartition          // moves rows only in HASH and KEY tables
	MovePartitions        // REORGANIZE, COALESCE, REBUILD, OPTIMIZE
	EmptyPartition        // DROP, TRUNCATE or DISCARD: the rows go
	Maintenance           // EXCHANGE, CONVERT, IMPORT, ANALYZE, CHECK, REPAIR
)

// Clause is one clause of an ALTER TABLE.
type Clause struct {
	Action        Action
	Name, NewName string
	Tokens        Tokens
}

// Alter is an ALTER TABLE, or the CREATE INDEX, DROP INDEX or OPTIMIZE TABLE that means one.
type Alter struct {
	Table   Name
	Clauses []Clause
	schema  string
}

// ParseAlter parses a statement that the server accepts. It returns nil for any statement
// that is not an Alter.
func ParseAlter(ts Tokens, schema string, mode Mode) *Alter {
	word, at := objectType(ts)
	switch {
	case word == "INDEX" && !ts.HasPrefix("CREATE", "OR"):
		return ParseAlter(Lex(indexAsAlter(ts, at), mode), schema, mode)
	case ts.HasPrefix("OPTIMIZE", "TABLE") && ts.Find(",") < 0:
		return ParseAlter(Lex("ALTER "+ts[1:].String()+" FORCE", mode), schema, mode)
	case !ts.HasPrefix("ALTER", "TABLE") && !ts.HasPrefix("ALTER", "ONLINE", "TABLE"):
		return nil
	}
	body := ts[at+1:].Skip("IF", "EXISTS")
	table, n := body.Name(schema)
	a := &Alter{Table: table, schema: schema}
	body = body[n:].Skip("NOWAIT")
	if body.HasPrefix("WAIT") {
		body = body.From(2)
	}
	// Partitioning follows the other clauses without a comma.
	var partitioning Tokens
	if i := max(body.Find("PARTITION", "BY"), body.Find("REMOVE", "PARTITIONING")); i >= 0 {
		body, partitioning = body[:i], body[i:]
	}
	at = 0
	for _, item := range body.List() {
		clause := parseClause(item)
		if clause.Action > Repartition { // takes a list of partitions, and is always last
			clause.Tokens = body[at:]
			a.Clauses = append(a.Clauses, clause)
			break
		}
		a.Clauses = append(a.Clauses, clause)
		at += len(item) + 1
	}
	if ts.HasPrefix("ALTER", "ONLINE") && !a.Has(Lock, AddPartition, MovePartitions, EmptyPartition, Maintenance) {
		a.Clauses = append(a.Clauses, parseClause(Lex("LOCK = NONE", mode)))
	}
	if partitioning != nil {
		a.Clauses = append(a.Clauses, Clause{Action: Repartition, Tokens: partitioning})
	}
	return a
}

// indexAsAlter rewrites CREATE INDEX or DROP INDEX, whose INDEX keyword is token at.
func indexAsAlter(ts Tokens, at int) string {
	on := max(ts.Find("ON"), at)
	_, n := ts[on+1:].Name("")
	table, rest := ts[on+1:on+1+n], ts[on+1+n:]
	clause := ts[:on].String()
	if ts.HasPrefix("CREATE") {
		clause = "ADD " + ts[1:on].String()
	}
	// ALGORITHM and LOCK follow without commas here, in either order.
	for _, word := range []string{"ALGORITHM", "LOCK"} {
		if i := rest.Find(word); i >= 0 {
			rest = slices.Insert(slices.Clone(rest), i, Token{Kind: Punctuation, Text: ","})
		}
	}
	return "ALTER TABLE " + table.String() + " " + clause + " " + rest.String()
}

func parseClause(ts Tokens) Clause {
	c := Clause{Tokens: ts}
	first, second := ts.At(0), ts.At(1)
	switch {
	case second.IsAny("PARTITION", "TABLESPACE") && partitionAction(ts) != OtherAction:
		c.Action = partitionAction(ts)
	case ts.HasPrefix("CONVERT", "TABLE"):
		c.Action = Maintenance
	case first.Is("CHANGE"):
		names := ts[1:].Skip("COLUMN").Skip("IF", "EXISTS")
		c.Action = RenameColumn
		c.Name = names.At(0).Value()
		c.NewName = names.At(1).Value()
	case ts.HasPrefix("RENAME", "COLUMN"):
		names := ts[2:].Skip("IF", "EXISTS")
		c.Action = RenameColumn
		c.Name = names.At(0).Value()
		c.NewName = names.At(2).Value()
	case renameTarget(ts) != nil:
		c.Action = RenameTable
	case ts.HasPrefix("DROP", "FOREIGN", "KEY"):
		c.Action = DropForeignKey
		c.Name = ts[3:].Skip("IF", "EXISTS").At(0).Value()
	case ts.HasPrefix("DROP", "CONSTRAINT"):
		c.Action = DropConstraint
		c.Name = ts[2:].Skip("IF", "EXISTS").At(0).Value()
	case first.IsAny("DROP", "ALTER") && second.IsAny("CHECK", "CONSTRAINT"):
		c.Action = ChangeCheck
	case first.Is("DROP") && !second.IsAny("PRIMARY", "INDEX", "KEY"):
		c.Action = DropColumn
		c.Name = ts[1:].Skip("COLUMN").Skip("IF", "EXISTS").At(0).Value()
	case first.Is("ALGORITHM"):
		c.Action = Algorithm
		c.Name = strings.ToUpper(ts[1:].Skip("=").At(0).Value())
	case first.Is("LOCK"):
		c.Action = Lock
		c.Name = strings.ToUpper(ts[1:].Skip("=").At(0).Value())
	}
	return c
}

// Redefines returns the column of a MODIFY or a CHANGE, or "".
func (c Clause) Redefines() string {
	if !c.Tokens.At(0).IsAny("MODIFY", "CHANGE") {
		return ""
	}
	return c.Tokens[1:].Skip("COLUMN").Skip("IF", "EXISTS").At(0).Value()
}

func partitionAction(ts Tokens) Action {
	switch first := ts[0]; {
	case ts[1].Is("TABLESPACE") && !first.IsAny("DISCARD", "IMPORT"):
		return OtherAction // a column of that name
	case first.Is("ADD"):
		return AddPartition
	case first.IsAny("REORGANIZE", "COALESCE", "REBUILD", "OPTIMIZE"):
		return MovePartitions
	case first.IsAny("DROP", "TRUNCATE", "DISCARD"):
		return EmptyPartition
	}
	return Maintenance
}

// partitionPartner finds the name of the table that is exchanged with a partition, or on MariaDB
// converted to or from one. It returns -1 if there is none.
func (ts Tokens) partitionPartner() int {
	for _, word := range []string{"WITH", "TO", "CONVERT"} {
		if at := ts.Find(word, "TABLE"); at >= 0 {
			return at + 2
		}
	}
	return -1
}

// renameTarget returns the new name's tokens if the clause renames the table.
func renameTarget(clause Tokens) Tokens {
	if !clause.HasPrefix("RENAME") || clause.At(1).IsAny("COLUMN", "INDEX", "KEY") {
		return nil
	}
	return clause[1:].Skip("TO").Skip("AS").Skip("=")
}

// Find returns the first clause with one of the actions.
func (a *Alter) Find(actions ...Action) (Clause, bool) {
	i := slices.IndexFunc(a.Clauses, func(c Clause) bool { return slices.Contains(actions, c.Action) })
	if i < 0 {
		return Clause{}, false
	}
	return a.Clauses[i], true
}

// Has reports whether a clause has one of the actions.
func (a *Alter) Has(actions ...Action) bool {
	_, ok := a.Find(actions...)
	return ok
}

// Without returns the statement less the clauses that match.
func (a *Alter) Without(match func(Clause) bool) *Alter {
	return &Alter{Table: a.Table, schema: a.schema, Clauses: slices.DeleteFunc(slices.Clone(a.Clauses), match)}
}

// WithHints returns the statement with its ALGORITHM and LOCK clauses replaced by hints.
func (a *Alter) WithHints(hints string) *Alter {
	b := a.Without(func(c Clause) bool { return c.Action == Algorithm || c.Action == Lock })
	if hints != "" {
		b.Clauses = slices.Insert(b.Clauses, 0, Clause{Action: Algorithm, Tokens: Lex(hints, Mode{})})
	}
	return b
}

// WithCheckNames returns the statement with each check that it names and adds under another name.
// They are counted from 0.
func (a *Alter) WithCheckNames(name func(n int) string) *Alter {
	b := &Alter{Table: a.Table, schema: a.schema, Clauses: slices.Clone(a.Clauses)}
	n := 0
	for i, c := range b.Clauses {
		ts := slices.Clone(c.Tokens)
		for j := 1; j+1 < len(ts); j++ {
			if ts[j-1].Is("CONSTRAINT") && ts[j+1].Is("CHECK") {
				ts[j] = Token{Kind: QuotedName, Text: Ident(name(n))}
				n++
			}
		}
		b.Clauses[i].Tokens = ts
	}
	return b
}

// NewName returns the table's name once the statement has run.
func (a *Alter) NewName() Name {
	c, ok := a.Find(RenameTable)
	if !ok {
		return a.Table
	}
	name, _ := renameTarget(c.Tokens).Name(a.schema)
	return name
}

// AutoIncrement returns the counter value that the statement sets, if it sets one.
func (a *Alter) AutoIncrement() string {
	value := ""
	for _, c := range a.Clauses {
		if i := c.Tokens.Find("AUTO_INCREMENT"); i >= 0 {
			if next := c.Tokens[i+1:].Skip("=").At(0); next.Kind == Word && isNumber(next.Text) {
				value = next.Text
			}
		}
	}
	return value
}

// Others returns the other tables that the statement names.
func (a *Alter) Others() []Name {
	var names []Name
	a.SQL(a.Table, func(n Name) Name {
		names = append(names, n)
		return n
	})
	return names
}

// SQL gives the statement for table, with every other table that it names renamed.
func (a *Alter) SQL(table Name, rename func(Name) Name) string {
	sql := "ALTER TABLE " + table.SQL()
	for i, c := range a.Clauses {
		if i > 0 && c.Action != Repartition {
			sql += ","
		}
		refs := c.Tokens.references(a.Table)
		if target := renameTarget(c.Tokens); target != nil {
			refs = []Ref{c.Tokens.refAt(len(c.Tokens)-len(target), a.schema)}
		} else if at := c.Tokens.partitionPartner(); at >= 0 {
			refs = []Ref{c.Tokens.refAt(at, a.schema)}
		}
		sql += " " + c.Tokens.Rewrite(refs, rename)
	}
	return sql
}
