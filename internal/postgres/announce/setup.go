package announce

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
)

// setupFormat numbers the functions in instep_stream and the messages that they write.
const (
	setupFormat  = 1
	setupComment = "instep format %d: announces schema changes to the copies of this database"
)

var (
	//go:embed sql/describe.sql
	describeSQL string
	//go:embed sql/trigger_state.sql
	triggerStateSQL string
	//go:embed sql/publish.sql
	publishSQL string
	//go:embed sql/installation.sql
	installationTemplate string
	//go:embed sql/setup.sql
	setupTemplate string
	//go:embed sql/swap.sql
	swapTemplate string
)

const safeSearchPath = "SET LOCAL search_path = pg_catalog, pg_temp;\n"

// SetupSQL installs the event triggers, in place of any that are there. It must run in a transaction.
func SetupSQL() string { return safeSearchPath + expand(setupTemplate+swapTemplate) }

// AddSwapSQL adds the function swap to a set-up that lacks it. It must run in a transaction.
func AddSwapSQL() string { return safeSearchPath + expand(swapTemplate) }

func expand(source string) string {
	var printing strings.Builder
	for _, name := range slices.Sorted(maps.Keys(postgres.Printing)) {
		value := postgres.Printing[name]
		if name != "search_path" { // a list
			value = postgres.Literal(value)
		}
		printing.WriteString("\nSET " + name + " = " + value)
	}
	var text strings.Builder
	_ = template.Must(template.New("").Parse(source)).Execute(&text, map[string]string{ // it only fills in strings
		"Comment":      fmt.Sprintf(setupComment, setupFormat),
		"Describe":     describeSQL,
		"TriggerState": triggerStateSQL,
		"Publish":      publishSQL,
		"OwnNames":     postgres.CopyNames,
		"Prefix":       MessagePrefix,
		"Printing":     printing.String(),
	})
	return text.String()
}

// Installation is what there is of the set-up, as one role finds it.
type Installation struct {
	// Whole says that all its parts exist, and Enabled that the triggers are on.
	Whole, Enabled bool
	// Usable says that the role may read the secret, and so verify messages, and may call publish.
	Usable bool
	// HasSwap says that apply can announce a rebuild, and Owned that the role could see to that.
	HasSwap, Owned bool

	secret []byte
}

// NewerFormatError refuses a set-up that a later release has installed.
type NewerFormatError struct{ Format int }

func (e NewerFormatError) Error() string {
	return fmt.Sprintf("the schema instep_stream has format %d, and this instep knows up to %d\n  nothing was changed; use a newer instep",
		e.Format, setupFormat)
}

// ReadInstallation may return a NewerFormatError.
func ReadInstallation(ctx context.Context, q Querier) (Installation, error) {
	const allTriggers = 3
	var in Installation
	var comment, triggerState string
	var triggers int
	row := q.QueryRow(ctx, expand(installationTemplate))
	if err := row.Scan(&comment, &triggerState, &in.Whole, &triggers, &in.Usable, &in.HasSwap, &in.Owned); err != nil {
		return in, err
	}
	// A newer format may have other parts. Any event trigger shows that a superuser has installed it.
	var format int
	_, _ = fmt.Sscanf(comment, setupComment, &format) // 0 if it is not ours
	if triggers > 0 && format > setupFormat {
		return in, NewerFormatError{format}
	}
	in.Whole = in.Whole && triggers == allTriggers
	in.Enabled = in.Whole && triggerState != ""
	in.Usable = in.Whole && in.Usable
	if !in.Usable {
		return in, nil
	}
	err := q.QueryRow(ctx, "SELECT convert_to(secret, 'UTF8') FROM instep_stream.secret").Scan(&in.secret)
	return in, err
}

// PublicationAction is a case of publish.sql.
type PublicationAction string

// The actions on a copy's own publication.
const (
	CreatePublication PublicationAction = "create"
	AddTable          PublicationAction = "add"
	RemoveTable       PublicationAction = "remove"
	DropPublication   PublicationAction = "drop"
)

// Publish changes a copy's own publication: through the installed function if it is usable, and
// else with the role's own privileges. The table is 0 for an action on the whole publication.
func (in Installation) Publish(ctx context.Context, tx pgx.Tx, publication string, action PublicationAction, table uint32) error {
	if in.Usable {
		_, err := tx.Exec(ctx, "SELECT instep_stream.publish($1, $2, $3)", publication, string(action), table)
		return err
	}
	var statement string
	if err := tx.QueryRow(ctx, publishSQL, publication, string(action), table).Scan(&statement); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, statement, pgx.QueryExecModeExec)
	return err
}
