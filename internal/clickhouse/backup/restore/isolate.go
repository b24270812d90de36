package restore

import (
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/syntax"
)

// queues are the engines, or the ends of their names, whose messages go to only one of their readers.
var queues = []string{"Kafka", "RabbitMQ", "NATS", "Queue"}

// isolate keeps a database that is restored under another name from acting on the original's data.
// A view that would is left out, and any rows of its own become a table.
func (p *planner) isolate(objects []*manifest.Object) (kept []*manifest.Object) {
	for _, o := range objects {
		effect := p.sideEffect(o)
		switch {
		case effect == "":
			kept = append(kept, o)
		case o.Inner == nil:
			p.opts.Transfer.Warnf("materialized view %s is left out of %s, since it would %s. Its definition: %s",
				o.FullName(), p.opts.Into, effect, o.Definition)
		default:
			p.opts.Transfer.Warnf("materialized view %s becomes a plain table in %s, since it would %s. Its definition: %s",
				o.FullName(), p.opts.Into, effect, o.Definition)
			table := *o.Inner
			table.Name = o.Name
			kept = append(kept, &table)
		}
	}
	return kept
}

// sideEffect says what a restored view would do to the original's data, if anything.
func (p *planner) sideEffect(o *manifest.Object) (effect string) {
	if o.Engine != "MaterializedView" || p.opts.Into == "" || p.opts.Into == o.Database {
		return ""
	}
	if to, found := o.ParsedDefinition().Target(); found && to.Database != o.Database {
		return "write to " + to.String() + " beside the original"
	}
	syntax.MapNames(o.ParsedDefinition().Body, func(name clickhouse.Name, _ bool) clickhouse.Name {
		if named := p.names.known[name]; named != nil && name.Database == o.Database && isQueue(named) {
			effect = "share the messages of " + name.String() + " with the original"
		}
		return name
	})
	return effect
}

func isQueue(o *manifest.Object) bool {
	return slices.ContainsFunc(queues, func(engine string) bool { return strings.HasSuffix(o.Engine, engine) })
}
