package syntax

// TriggerBody returns the body of a CREATE TRIGGER as SHOW CREATE TRIGGER prints it, byte for byte.
func TriggerBody(create string, mode Mode) string {
	ts := Lex(create, mode)
	i := ts.Find("FOR", "EACH", "ROW")
	if i < 0 {
		return ""
	}
	return create[min(ts[i+2].end()+1, len(create)):]
}

// TriggerTable returns the table of a CREATE TRIGGER, and false for any other statement.
func TriggerTable(ts Tokens, schema string) (Name, bool) {
	if word, _ := objectType(ts); word != "TRIGGER" || !ts.HasPrefix("CREATE") {
		return Name{}, false
	}
	table, n := ts.From(ts.Find("ON") + 1).Name(schema)
	return table, n > 0
}

// IsBlock reports whether a stored program's body is one BEGIN ... END.
func IsBlock(body string, mode Mode) bool {
	ts := Lex(body, mode)
	return ts.HasPrefix("BEGIN") && ts[len(ts)-1].Is("END") && ts[len(ts)-1].end() == len(body)
}

// RowColumns returns the columns that a trigger's body reaches through OLD and NEW.
func RowColumns(body string, mode Mode) []string {
	var columns []string
	ts := Lex(body, mode)
	for i, t := range ts {
		row := Token{Kind: Word, Text: t.Value()}
		if t.IsName() && row.IsAny("OLD", "NEW") && ts.At(i+1).Is(".") && !ts.At(i-1).Is(".") {
			columns = append(columns, ts.At(i+2).Value())
		}
	}
	return columns
}
