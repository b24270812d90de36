package backup

import (
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// queues are the engines, or the ends of their names, whose messages go to only one of their readers.
var queues = []string{"Kafka", "RabbitMQ", "NATS", "Queue"}

// setAside keeps a database that is restored under another name from acting on the original's data.
// A view that would is left out, and any rows of its own become a table.
func (r *restorer) setAside(objects []*object) (kept []*object) {
	for _, o := range objects {
		switch harm := r.harmOf(o); {
		case harm == "":
			kept = append(kept, o)
		case o.Inner == nil:
			r.warnf("materialized view %s is left out of %s, since it would %s. Its definition: %s", o.name(), r.Into, harm, o.Definition)
		default:
			r.warnf("materialized view %s becomes a plain table in %s, since it would %s. Its definition: %s", o.name(), r.Into, harm, o.Definition)
			table := *o.Inner
			table.Name = o.Name
			kept = append(kept, &table)
		}
	}
	return kept
}

func (r *restorer) harmOf(o *object) (harm string) {
	if o.Engine != "MaterializedView" || r.Into == "" || r.Into == o.Database {
		return ""
	}
	if to, found := o.definition().Target(); found && to.Database != o.Database {
		return "write to " + to.String() + " beside the original"
	}
	syntax.MapNames(o.definition().Body, func(name clickhouse.Name, _ bool) clickhouse.Name {
		if named := r.known[name]; named != nil && name.Database == o.Database && slices.ContainsFunc(queues, func(engine string) bool { return strings.HasSuffix(named.Engine, engine) }) {
			harm = "share the messages of " + name.String() + " with the original"
		}
		return name
	})
	return harm
}
