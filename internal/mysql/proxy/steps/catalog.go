package steps

import (
	"context"
	"fmt"

	"instep/internal/migrate/framework/resend"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/syntax"
)

// ObjectName names an object as Describe takes it, which is as SHOW CREATE does.
func ObjectName(object syntax.Object) string {
	if object.Type == "DATABASE" {
		return "DATABASE " + syntax.Ident(object.Name.Schema)
	}
	return object.Type + " " + object.Name.SQL()
}

func parseObjectName(text string) (syntax.Object, error) {
	ts := syntax.Lex(text, syntax.Mode{})
	name, _ := ts.From(1).Name("")
	object := syntax.Object{Type: ts.At(0).Text, Name: name}
	if object.Type == "DATABASE" {
		object.Name = syntax.Name{Schema: name.Name}
	}
	if ObjectName(object) != text {
		return object, fmt.Errorf("a row of instep.exec_steps is damaged: %q names no object", text)
	}
	return object, nil
}

// Describe implements resend.Store. It is also how History learns of a table that the framework is about to make.
func (s *Store) Describe(ctx context.Context, objects []string) (resend.Definitions, error) {
	definitions := resend.Definitions{}
	for _, text := range objects {
		object, err := parseObjectName(text)
		if err != nil {
			return nil, err
		}
		if object.Type == "TABLE" {
			s.history.note(object.Name)
		}
		row, err := mysql.QueryRow(ctx, s.db, "SHOW CREATE "+text)
		if mysql.IsRefusal(err) {
			continue // missing, or hidden from this account
		}
		if err != nil {
			return nil, err
		}
		switch {
		case object.Type == "TABLE" && row.Index("Create View") < 0:
			definitions[text] = tableParts(syntax.ParseDefinition(row.Text(1)))
		case object.Type == "TABLE", object.Type == "VIEW", object.Type == "DATABASE":
			definitions[text] = resend.Parts{"": digest(row.Text(1))}
		default:
			body := row.Index("SQL Original Statement", "Create Procedure", "Create Function", "Create Event")
			definitions[text] = resend.Parts{"": digest(routineText(object, row.Text(body)))}
		}
	}
	return definitions, nil
}

// routineText leaves out a trigger's table, which may be renamed, and the words that a rebuild may spell anew.
func routineText(object syntax.Object, create string) string {
	if object.Type == "TRIGGER" {
		return syntax.TriggerBody(create, syntax.Mode{})
	}
	return create
}

func tableParts(d syntax.Definition) resend.Parts {
	parts := resend.Parts{"": digest(d.Options)}
	previous := ""
	for _, column := range d.Columns {
		parts[resend.ColumnPart+column.Name] = digest(column.SQL)
		parts["place "+column.Name] = digest(previous)
		previous = column.Name
	}
	for _, index := range d.Indexes {
		parts["index "+index.Name] = digest(index.SQL)
	}
	for _, check := range d.Checks {
		parts["check "+check.Name] = digest(check.SQL)
	}
	for _, key := range d.ForeignKeys {
		// A statement on the parent may rename what the key refers to.
		ts := syntax.Lex(key.SQL, syntax.Mode{})
		at := max(ts.Find("REFERENCES"), 0)
		_, actions := ts.From(at + max(ts[at:].Find("("), 0)).Parenthesised()
		parts["key "+key.Name] = digest(ts[:at].String() + actions.String())
	}
	return parts
}

// digest is short, since a step holds two for each column, twice over.
func digest(text string) string { return journal.Digest(text)[:12] }
