package subscribers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/schema"
)

// pinnedSettings are the settings that decide what a statement means. A subscriber gets the source's.
var pinnedSettings = []string{
	"search_path", "TimeZone", "DateStyle", "IntervalStyle", "extra_float_digits", "bytea_output", "check_function_bodies",
}

// signalTable is the table whose rows tell a subscriber where in the stream to change.
func (p *Plan) signalTable() schema.Name {
	return schema.Name{Schema: postgres.WorkPrefix + p.ID + "_signal", Table: "signal"}
}

// signalLinks returns the subscriptions that must carry the signal.
func (p *Plan) signalLinks(top *topology.Topology) (links []*topology.Link, err error) {
	for _, s := range p.Subscribers {
		if s.Signal == "" {
			continue
		}
		l, err := top.Node(s.Server).Link(s.Signal)
		if err != nil {
			return nil, err
		}
		if !l.IsSlony() {
			links = append(links, l)
		}
	}
	return links, nil
}

// CreateSignalTable makes the signal table everywhere, and proves that a row of it reaches each subscriber
// that changes in the stream. Any other has the table only so as not to stop at it.
func (p *Plan) CreateSignalTable(ctx context.Context, top *topology.Topology, policy topology.WaitPolicy) error {
	links, err := p.signalLinks(top)
	if err != nil || len(links) == 0 {
		return err
	}
	table := p.signalTable()
	create := "CREATE SCHEMA IF NOT EXISTS " + table.Schema + "; CREATE TABLE IF NOT EXISTS " + ident(table) + " (step int)"
	for _, n := range slices.Backward(top.Nodes()) {
		if err := postgres.ExecAll(ctx, n.Pool, create); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	for _, l := range links {
		i := slices.IndexFunc(p.Subscribers, func(s SubscriberPlan) bool { return s.Server == l.To.Name })
		if err := l.SubscribeWithoutCopy(ctx, p.Subscribers[i].Publications, table); err != nil {
			return err
		}
	}
	if err := postgres.ExecAll(ctx, top.Source.Pool, "INSERT INTO "+ident(table)+" VALUES (0)"); err != nil {
		return err
	}
	for _, l := range links {
		if err := l.CatchUp(ctx, policy); err != nil {
			return err
		}
		arrived, err := hasRows(ctx, l.To.Pool, table)
		if err != nil {
			return err
		}
		if !arrived {
			return fmt.Errorf("%s does not pass on a row that the source wrote, as with origin = none", l)
		}
	}
	return nil
}

// CreateSignalTrigger has a subscriber run each group of statements when its signal comes.
func (p *Plan) CreateSignalTrigger(ctx context.Context, n *topology.Node, groups [][]string, lockTimeout time.Duration) error {
	var body strings.Builder
	for i, group := range groups {
		if len(group) > 0 {
			fmt.Fprintf(&body, "IF NEW.step = %d THEN %s END IF;\n", i+1, retryBlock(group, lockTimeout))
		}
	}
	table := p.signalTable()
	return postgres.ExecAll(ctx, n.Pool, fmt.Sprintf(`CREATE OR REPLACE FUNCTION %[2]s RETURNS trigger
		  LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %[3]s;
		REVOKE ALL ON FUNCTION %[2]s FROM PUBLIC;
		CREATE OR REPLACE TRIGGER change BEFORE INSERT ON %[1]s FOR EACH ROW EXECUTE FUNCTION %[2]s;
		ALTER TABLE %[1]s ENABLE REPLICA TRIGGER change`,
		ident(table), table.Schema+".change()", postgres.EscapedLiteral("BEGIN\n"+body.String()+"RETURN NEW; END")))
}

// retryBlock is PL/pgSQL that repeats statements until they get their locks in time, and leaves the
// settings of the process that applies the stream as they were.
func retryBlock(statements []string, lockTimeout time.Duration) string {
	var saved, restore, run strings.Builder
	for i, name := range append(slices.Clone(pinnedSettings), "lock_timeout", "row_security") {
		fmt.Fprintf(&saved, "saved%d text := pg_catalog.current_setting('%s'); ", i, name)
		fmt.Fprintf(&restore, "PERFORM pg_catalog.set_config('%s', saved%d, false);\n", name, i)
	}
	for _, sql := range statements {
		fmt.Fprintf(&run, "PERFORM pg_catalog.set_config('lock_timeout', greatest(%d, "+
			"pg_catalog.floor(1000 * extract(epoch FROM deadline - pg_catalog.clock_timestamp())))::text, true);\nEXECUTE %s;\n",
			max(lockTimeout.Milliseconds()/4, 1), postgres.EscapedLiteral(sql))
	}
	return fmt.Sprintf(`DECLARE %sdeadline timestamptz; BEGIN
LOOP
  BEGIN
    deadline := pg_catalog.clock_timestamp() + interval '%d ms';
%s    EXIT;
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    PERFORM pg_catalog.pg_sleep(%f * (1 + 3 * pg_catalog.random()));
  END;
END LOOP;
%sEND;`, saved.String(), lockTimeout.Milliseconds(), run.String(), lockTimeout.Seconds(), restore.String())
}

// SignalSQL returns what the source runs after the statement at a place in its transaction. That is nothing at most places.
func (p *Plan) SignalSQL(top *topology.Topology, place int, lockTimeout time.Duration) (statements []string) {
	group := slices.Index(p.Signals, place)
	if group < 0 {
		return nil
	}
	native := false
	for _, s := range p.Subscribers {
		if s.Signal == "" {
			continue
		}
		n := top.Node(s.Server)
		if !n.FedBySlony() {
			native = true
		} else if len(s.At[group]) > 0 {
			statements = append(statements, n.SlonyScript(retryBlock(s.At[group], lockTimeout))...)
		}
	}
	if native {
		statements = append(statements, fmt.Sprintf("INSERT INTO %s VALUES (%d)", ident(p.signalTable()), group+1))
	}
	return statements
}

// CheckSignalled fails unless a subscriber that has caught up has had the source's last signal.
func (p *Plan) CheckSignalled(ctx context.Context, n *topology.Node) error {
	if n.FedBySlony() {
		return nil
	}
	had, err := postgres.Holds(ctx, n.Pool, "EXISTS (SELECT FROM "+ident(p.signalTable())+" WHERE step = $1)", len(p.Signals))
	if err != nil || had {
		return err
	}
	return fmt.Errorf("%s has passed the source's change without making it, because its subscription was altered or the transaction skipped\n"+
		"  change it by hand, and copy the table again", n.Name)
}

// DropSignalTable removes the signal table, from each subscriber once no row of it is on its way.
func (p *Plan) DropSignalTable(ctx context.Context, top *topology.Topology, policy topology.WaitPolicy) error {
	links, err := p.signalLinks(top)
	if err != nil || len(links) == 0 {
		return err
	}
	for _, n := range top.Nodes() {
		if n != top.Source {
			if err := n.CatchUpWhereEnabled(ctx, policy); err != nil {
				return err
			}
		}
		if err := n.DropSchemas(ctx, p.signalTable().Schema); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	return nil
}
