package chunked

import (
	"slices"
	"strings"

	"instep/internal/mysql/syntax"
)

// dml is an UPDATE or a DELETE, in any of their forms.
type dml struct {
	tokens  syntax.Tokens
	schema  string
	deletes bool
	// head is all before the WHERE, and tail what follows the condition.
	head, where, tail syntax.Tokens

	// sources are the tables that it joins, and others those of its subqueries.
	sources, others []tableRef
	// assigned are the columns of an UPDATE's SET, and deleted the aliases of a DELETE that lists its tables.
	assigned []column
	deleted  []string
}

// column is a column's name as it is written.
type column struct{ qualifier, name string }

// columnOf reads a name with up to two qualifiers. It returns how many tokens that took, or 0.
func columnOf(ts syntax.Tokens) (c column, n int) {
	for ts.At(n).IsName() {
		c = column{qualifier: c.name, name: ts[n].Value()}
		if !ts.At(n + 1).Is(".") {
			return c, n + 1
		}
		n += 2
	}
	return c, 0
}

// columnBefore reads the name with which the tokens end.
func columnBefore(ts syntax.Tokens) column {
	start := len(ts) - 1
	for ts.At(start - 1).Is(".") {
		start -= 2
	}
	c, _ := columnOf(ts.From(max(start, 0)))
	return c
}

// is reports whether the column may be one of a table in the statement.
func (c column) is(table tableRef, name string) bool {
	return strings.EqualFold(c.name, name) && (c.qualifier == "" || strings.EqualFold(c.qualifier, table.alias))
}

// verbAt returns the place of a statement's UPDATE or DELETE, or -1 if it is neither.
func verbAt(ts syntax.Tokens) int {
	start := 0
	if ts.HasPrefix("SET", "STATEMENT") {
		start = ts.Find("FOR") + 1
	}
	rest := ts.From(start)
	if rest.At(0).IsAny("UPDATE", "DELETE") {
		return start
	}
	if !rest.HasPrefix("WITH") {
		return -1
	}
	at := firstOf(rest, "SELECT", "UPDATE", "DELETE")
	if !rest.At(at).IsAny("UPDATE", "DELETE") {
		return -1
	}
	return start + at
}

// firstOf returns the place of the first of some keywords outside parentheses, or the length of the tokens.
func firstOf(ts syntax.Tokens, words ...string) int {
	first := len(ts)
	for _, word := range words {
		if at := ts[:first].Find(word); at >= 0 {
			first = at
		}
	}
	return first
}

// parseDML returns nil for any other statement. The server has checked its syntax.
func parseDML(ts syntax.Tokens, schema string) *dml {
	verb := verbAt(ts)
	if verb < 0 {
		return nil
	}
	d := &dml{tokens: ts, schema: schema, deletes: ts[verb].Is("DELETE")}
	body := verb // the tables end here, as far as an index hint's FOR ORDER BY could be taken for a clause
	if !d.deletes {
		body += firstOf(ts[verb:], "SET")
	}
	end := body + firstOf(ts[body:], "ORDER", "LIMIT", "RETURNING")
	where := body + firstOf(ts[body:end], "WHERE")
	d.head = ts[:where]
	d.where = ts[:end].From(where + 1)
	d.tail = ts[end:]

	tables := verb // where the sources begin
	if d.deletes {
		tables = d.readDeleted(verb)
		body = where
	} else {
		for _, assignment := range d.head.From(body + 1).List() {
			c, _ := columnOf(assignment)
			d.assigned = append(d.assigned, c)
		}
	}
	for _, ref := range tableRefs(ts, schema) {
		switch {
		case ref.nested:
			d.others = append(d.others, ref)
		case tables < ref.at && ref.at < body:
			d.sources = append(d.sources, ref)
		}
	}
	return d
}

// readDeleted reads the list of a DELETE from several tables, and returns the place after which its sources come.
func (d *dml) readDeleted(verb int) int {
	from := verb + firstOf(d.head[verb:], "FROM")
	list := d.head[verb+1 : from].Skip("LOW_PRIORITY").Skip("QUICK").Skip("IGNORE").Skip("HISTORY")
	using := from + firstOf(d.head[from:], "USING")
	if len(list) == 0 && using < len(d.head) {
		list = d.head[from+1 : using]
		from = using
	}
	for _, item := range list.List() {
		if item.At(len(item) - 1).Is("*") {
			item = item[:len(item)-2]
		}
		d.deleted = append(d.deleted, columnBefore(item).name)
	}
	return from
}

// withCondition returns the statement with one more condition. It leaves out any RETURNING.
func (d *dml) withCondition(condition string) string {
	if len(d.where) > 0 {
		condition += " AND (" + d.where.String() + ")"
	}
	return d.head.String() + " WHERE " + condition
}

// listsRows reports whether the statement picks a table's rows by constants for all of some columns.
func (d *dml) listsRows(table tableRef, columns []string) bool {
	if firstOf(d.where, "OR", "XOR", "|", "CASE") < len(d.where) {
		return false
	}
	var fixed []column
	for rest := d.where; len(rest) > 0; {
		end := firstOf(rest, "AND")
		c, n := columnOf(rest[:end])
		if test := rest[n:end]; n > 0 && test.At(0).IsAny("=", "IN") && !slices.ContainsFunc(test[1:], varies) {
			fixed = append(fixed, c)
		}
		rest = rest.From(end + 1)
	}
	return !slices.ContainsFunc(columns, func(name string) bool {
		return !slices.ContainsFunc(fixed, func(c column) bool { return c.is(table, name) })
	})
}

// varies reports whether a token is more than a part of a list of constants.
func varies(t syntax.Token) bool {
	isNumber := t.Kind == syntax.Word && strings.Trim(t.Text, "0123456789") == ""
	return !isNumber && t.Kind != syntax.String && t.Kind != syntax.UserVar && !t.IsAny("(", ")", ",", "-", ".")
}

// readsOwnChildren reports whether a place where the statement names a child table is joined by a foreign key's
// columns to the row in hand. It then reads nothing that another row's cascade changes.
func (d *dml) readsOwnChildren(parent, child tableRef, parentColumns, columns []string) bool {
	before, after := d.tokens[:child.at], d.tokens[child.at:]
	after = after[:firstOf(after, ")")]
	if len(columns) == 1 && after.Find("LIMIT") < 0 && selectsFor(before, parent, child, parentColumns[0], columns[0]) {
		return true
	}
	if after.Find("OR") >= 0 {
		return false
	}
	for i, name := range columns {
		pair := func(a, b column) bool { return a.is(child, name) && b.is(parent, parentColumns[i]) }
		joined := false
		for at, t := range after {
			if t.Is("=") {
				left := columnBefore(after[:at])
				right, _ := columnOf(after[at+1:])
				joined = joined || pair(left, right) || pair(right, left)
			}
		}
		if !joined {
			return false
		}
	}
	return true
}

// selectsFor reports whether the tokens end in: key [NOT] IN (SELECT [DISTINCT] column FROM.
func selectsFor(ts syntax.Tokens, parent, child tableRef, key, name string) bool {
	for at := range slices.Backward(ts) {
		if !ts[at:].HasPrefix("IN", "(", "SELECT") {
			continue
		}
		list := ts[at+3:].Skip("DISTINCT")
		selected, n := columnOf(list)
		if ts.At(at - 1).Is("NOT") {
			at--
		}
		return n == len(list)-1 && selected.is(child, name) && columnBefore(ts[:at]).is(parent, key)
	}
	return false
}

// unstableCall returns a function in a subquery that gives another value each time, or "".
func (d *dml) unstableCall() string {
	for i := range d.tokens {
		if !d.tokens[i:].HasPrefix("(", "SELECT") && !d.tokens[i:].HasPrefix("(", "WITH") {
			continue
		}
		query, _ := d.tokens[i:].Parenthesised()
		for at, t := range query {
			if t.IsAny("RAND", "RANDOM_BYTES", "UUID", "UUID_SHORT", "SYS_GUID", "NEXTVAL") && query.At(at+1).Is("(") {
				return t.Text + "()"
			}
		}
	}
	return ""
}
