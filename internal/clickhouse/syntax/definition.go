package syntax

import (
	"errors"
	"strings"

	"instep/internal/clickhouse"
)

// Definition is a CREATE statement as the server prints it, without its name and its UUID.
type Definition struct {
	Kind string // such as TABLE or MATERIALIZED VIEW
	Body string // all that follows the name
}

var kinds = []string{"TABLE", "VIEW", "MATERIALIZED VIEW", "WINDOW VIEW", "LIVE VIEW", "DICTIONARY", "DATABASE"}

// ReadDefinition reads what SHOW CREATE prints.
func ReadDefinition(text string) (Definition, error) {
	ts, err := Lex(text)
	if err != nil {
		return Definition{}, err
	}
	for _, kind := range kinds {
		if rest, found := ts.Cut("CREATE " + kind); found {
			_, rest, found = rest.Name("")
			if found {
				if rest.At(0).Is("UUID") && rest.At(1).Kind == String {
					rest = rest[2:]
				}
				return Definition{kind, rest.In(text)}, nil
			}
		}
	}
	return Definition{}, errors.New("it is not the CREATE statement of a table, a view or a dictionary")
}

// tokens cannot fail, since the body has been read before.
func (d Definition) tokens() Tokens {
	ts, _ := Lex(d.Body)
	return ts
}

// Statement gives the CREATE or ATTACH statement for an object of a name and, unless it is empty, a UUID.
func (d Definition) Statement(verb string, name clickhouse.Name, uuid string) string {
	if uuid != "" {
		uuid = " UUID " + clickhouse.Literal(uuid)
	}
	return verb + " " + d.Kind + " " + name.SQL() + uuid + " " + d.Body
}

// column returns what follows a column's name in a table's list of them.
func (d Definition) column(name string) Tokens {
	for _, element := range d.tokens().Inside().Split(",") {
		if found, rest := element.Column(); found == name {
			return rest
		}
	}
	return nil
}

// Unreplicated gives a Replicated table the plain engine of the same family.
func (d Definition) Unreplicated() Definition {
	ts := d.tokens()
	at := ts.Index("ENGINE =") + 2
	plain, replicated := strings.CutPrefix(ts.At(at).Value, "Replicated")
	if at < 2 || !replicated {
		return d
	}
	end := ts[at].End
	inside := ts[at+1:].Inside()
	if inside != nil {
		end = ts.At(at + len(inside) + 2).End
		if inside.At(0).Kind == String && inside.At(2).Kind == String { // the path in Keeper, and the replica
			inside = inside[3:].Skip(",")
		}
		plain += "(" + inside.In(d.Body) + ")"
	}
	d.Body = d.Body[:ts[at].Start] + plain + d.Body[end:]
	return d
}

// Target returns the table that a materialized view writes to, unless that is an inner one.
func (d Definition) Target() (name clickhouse.Name, found bool) {
	ts := d.tokens()
	if at := ts.Index("TO", "(", "ENGINE", "AS"); d.Kind == "MATERIALIZED VIEW" && ts.At(at).Is("TO") {
		name, _, found = ts[at+1:].Name("")
	}
	return name, found
}

// WithInner ties a materialized view to an inner table that exists.
func (d Definition) WithInner(uuid string) Definition {
	return d.insert("TO INNER UUID "+clickhouse.Literal(uuid), "(", "ENGINE")
}

// Refreshes reports whether it is a refreshable view.
func (d Definition) Refreshes() bool { return d.tokens().Begins("REFRESH") }

// Unrefreshed keeps a refreshable view from running as soon as it is made.
func (d Definition) Unrefreshed() Definition {
	if !d.Refreshes() {
		return d
	}
	return d.insert("EMPTY", "DEFINER", "SQL SECURITY", "COMMENT", "AS")
}

// insert puts text before the first of some phrases.
func (d Definition) insert(text string, before ...string) Definition {
	ts := d.tokens()
	if at := ts.Index(before...); at >= 0 {
		d.Body = d.Body[:ts[at].Start] + text + " " + d.Body[ts[at].Start:]
	}
	return d
}
