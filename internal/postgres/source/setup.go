package source

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/replicate"
)

// setupFormat numbers the functions in instep_stream and the messages that they write.
const (
	setupFormat  = 1
	setupComment = "instep format %d: announces schema changes to the copies of this database"
)

var (
	//go:embed sql/describe.sql
	describeSQL string
	//go:embed sql/watch.sql
	watchSQL string
	//go:embed sql/publish.sql
	publishSQL string
	//go:embed sql/setup.sql
	setupTemplate string
	//go:embed sql/swap.sql
	swapTemplate string
)

// setupSQL installs the event triggers, in place of any that are there.
func setupSQL() string { return script(setupTemplate + swapTemplate) }

// swapSQL adds the function swap to a set-up that lacks it.
func swapSQL() string { return script(swapTemplate) }

func script(source string) string {
	var printing, text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(postgres.Printing)) {
		value := postgres.Printing[name]
		if name != "search_path" { // a list
			value = postgres.Literal(value)
		}
		printing.WriteString("\nSET " + name + " = " + value)
	}
	_ = template.Must(template.New("").Parse(source)).Execute(&text, map[string]string{ // it only fills in strings
		"Comment": fmt.Sprintf(setupComment, setupFormat), "Describe": describeSQL, "Watch": watchSQL, "Publish": publishSQL,
		"OwnNames": postgres.CopyNames, "Prefix": newsPrefix, "Printing": printing.String(),
	})
	return "SET LOCAL search_path = pg_catalog, pg_temp;\n" + text.String()
}

// installation is what there is of the set-up, as this role finds it.
type installation struct {
	// whole says that all its parts exist, and watching that the triggers are on.
	whole, watching bool
	// usable says that the role may read the secret and call publish.
	usable bool
	// swaps says that apply can announce a rebuild, and owned that the role could see to that.
	swaps, owned bool
	secret       []byte
}

func (s *Source) installation(ctx context.Context, q querier) (installation, error) {
	var in installation
	var comment, watch string
	var triggers int
	err := q.QueryRow(ctx, `
		SELECT coalesce(obj_description(n.oid, 'pg_namespace'), ''), (`+watchSQL+`),
		  v.oid IS NOT NULL AND p.oid IS NOT NULL,
		  (SELECT count(*) FROM pg_event_trigger e JOIN pg_proc f ON f.oid = e.evtfoid WHERE f.pronamespace = n.oid AND f.proowner = n.nspowner),
		  coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(v.oid, 'SELECT') AND has_function_privilege(p.oid, 'EXECUTE'), false),
		  EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND proname = 'swap'), coalesce(pg_has_role(n.nspowner, 'usage'), false)
		FROM (SELECT) one LEFT JOIN pg_namespace n ON n.nspname = 'instep_stream'
		LEFT JOIN pg_class v ON v.relnamespace = n.oid AND v.relname = 'secret' AND v.relispopulated
		LEFT JOIN pg_proc p ON p.pronamespace = n.oid AND p.proname = 'publish'`).Scan(&comment, &watch, &in.whole, &triggers, &in.usable, &in.swaps, &in.owned)
	if err != nil {
		return in, err
	}
	// A newer format may have other parts. Any event trigger shows that a superuser has installed it.
	var format int
	_, _ = fmt.Sscanf(comment, setupComment, &format)
	if triggers > 0 && format > setupFormat { // 0 if it is not ours
		return in, replicate.Fatalf("the schema instep_stream has format %d, and this instep knows up to %d\n  nothing was changed; use a newer instep", format, setupFormat)
	}
	in.whole = in.whole && triggers == 3
	in.watching, in.usable = in.whole && watch != "", in.whole && in.usable
	if in.usable {
		err = q.QueryRow(ctx, "SELECT convert_to(secret, 'UTF8') FROM instep_stream.secret").Scan(&in.secret)
	}
	return in, err
}

// inSetupTurn runs a transaction that no other instep's set-up runs beside.
func (s *Source) inSetupTurn(ctx context.Context, do func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := postgres.Serialize(ctx, tx, "setup"); err != nil {
			return err
		}
		return do(tx)
	})
}

// install sets up the event triggers if they are missing and the role may.
func (s *Source) install(ctx context.Context) (in installation, notice string, err error) {
	err = s.inSetupTurn(ctx, func(tx pgx.Tx) (err error) {
		in, err = s.installation(ctx, tx)
		if err == nil && in.whole && in.owned && !in.swaps {
			_, err = tx.Exec(ctx, swapSQL())
		}
		if err != nil || in.whole {
			return err
		}
		_, err = tx.Exec(ctx, setupSQL())
		if err == nil {
			notice = "installed the event triggers, in the schema instep_stream"
			in, err = s.installation(ctx, tx)
		}
		return err
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		err = nil
	}
	if !in.watching || !in.usable {
		notice = "no event trigger can be used, so schema changes are found by reading the catalog, and most of them reload the table; " +
			"instep check --sql prints the set-up for an administrator"
	}
	return in, notice, err
}

// publicationAction is a case of publish.sql.
type publicationAction string

const (
	createPublication publicationAction = "create"
	addTable          publicationAction = "add"
	removeTable       publicationAction = "remove"
	dropPublication   publicationAction = "drop"
)

// publish changes our own publication. Its wait for a table's lock holds up no reader or writer,
// and is long enough for autovacuum to give way.
func (s *Source) publish(ctx context.Context, in installation, action publicationAction, table uint32) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL lock_timeout = '1500ms'"); err != nil {
			return err
		}
		if in.usable {
			_, err := tx.Exec(ctx, "SELECT instep_stream.publish($1, $2, $3)", s.name, string(action), table)
			return err
		}
		var statement string
		if err := tx.QueryRow(ctx, publishSQL, s.name, string(action), table).Scan(&statement); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, statement, pgx.QueryExecModeExec)
		return err
	})
}

// dropOutdatedPublication drops our own if it was made before the server could publish generated
// columns. It would make the UPDATEs of a table with such a column and REPLICA IDENTITY FULL fail.
func (s *Source) dropOutdatedPublication(ctx context.Context, in installation) error {
	if !s.ownPublication() || s.version < logsGenerated {
		return nil
	}
	var outdated bool
	err := s.pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND pubgencols = 'n')", s.name).Scan(&outdated)
	if err != nil || !outdated {
		return err
	}
	return refused(s.publish(ctx, in, dropPublication, 0))
}

// Detach removes the copy's slot and publication, and the event triggers if no other copy uses
// them. It returns what it did.
func (s *Source) Detach(ctx context.Context) (done []string, err error) {
	if err := s.Lock(ctx); err != nil {
		return nil, err
	}
	in, err := s.installation(ctx, s.pool)
	if err != nil {
		return nil, err
	}
	if dropped, err := s.dropSlot(ctx); err != nil {
		return nil, err
	} else if dropped {
		done = append(done, "dropped the slot "+s.name)
	}
	if oids, err := s.publicationOIDs(ctx, []string{s.name}); err != nil {
		return done, err
	} else if len(oids) > 0 {
		if err := s.publish(ctx, in, dropPublication, 0); err != nil {
			return done, fmt.Errorf("cannot drop the publication %s: %w", s.name, err)
		}
		done = append(done, "dropped the publication "+s.name)
	}
	const uninstall = "DROP SCHEMA instep_stream CASCADE"
	err = s.inSetupTurn(ctx, func(tx pgx.Tx) error {
		var unused bool
		err := tx.QueryRow(ctx, `SELECT to_regnamespace('instep_stream') IS NOT NULL AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname ~ $1)
			AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name ~ $1 AND database = current_database())`, postgres.CopyNames).Scan(&unused)
		if err != nil || !unused {
			return err
		}
		_, err = tx.Exec(ctx, uninstall)
		if err == nil {
			done = append(done, "dropped the event triggers and the schema instep_stream")
		}
		return err
	})
	if postgres.Code(err) == postgres.InsufficientPrivilege {
		return append(done, "left the event triggers, which an administrator installed and can remove with: "+uninstall), nil
	}
	return done, err
}
