package subscribers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// pinned are the settings that decide what a statement means. A subscriber gets the source's.
var pinned = []string{"search_path", "TimeZone", "DateStyle", "IntervalStyle", "extra_float_digits", "bytea_output", "check_function_bodies"}

// signal is the table whose rows tell a subscriber where in the stream to change.
func (o *Order) signal() schema.Name {
	return schema.Name{Schema: postgres.WorkPrefix + o.ID + "_signal", Table: "signal"}
}

// InStream reports whether the subscribers change at the source's commit.
func (o *Order) InStream() bool { return len(o.Signals) > 0 }

// signalled returns the links that must carry the signal.
func (o *Order) signalled(f *Fleet) (links []*Link, err error) {
	for _, s := range o.Shares {
		if s.Signal != "" {
			l, err := f.Node(s.Server).link(s.Signal)
			if err != nil {
				return nil, err
			}
			links = append(links, l)
		}
	}
	return slices.DeleteFunc(links, func(l *Link) bool { return l.slony != nil }), nil
}

// OpenSignal makes the signal's table everywhere, and proves that a row of it reaches each subscriber
// that has a share. Any other has the table only so as not to stop at it.
func (o *Order) OpenSignal(ctx context.Context, f *Fleet, p Patience) error {
	links, err := o.signalled(f)
	if err != nil || len(links) == 0 {
		return err
	}
	table := ident(o.signal())
	for _, n := range slices.Backward(f.nodes()) {
		if err := postgres.ExecAll(ctx, n.Pool, "CREATE SCHEMA IF NOT EXISTS "+o.signal().Schema+"; CREATE TABLE IF NOT EXISTS "+table+" (step int)"); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	for _, l := range links {
		share := o.Shares[slices.IndexFunc(o.Shares, func(s Share) bool { return s.Server == l.To.Name })]
		if err := l.register(ctx, share.Outlets, o.signal()); err != nil {
			return err
		}
	}
	if err := postgres.ExecAll(ctx, f.Source.Pool, "INSERT INTO "+table+" VALUES (0)"); err != nil {
		return err
	}
	for _, l := range links {
		if err := l.CatchUp(ctx, p); err != nil {
			return err
		}
		if arrived, err := postgres.Holds(ctx, l.To.Pool, "EXISTS (TABLE "+table+")"); err != nil || !arrived {
			return cmp.Or(err, fmt.Errorf("%s does not pass on a row that the source wrote, as with origin = none", l))
		}
	}
	return nil
}

// Arm has a subscriber run each group of statements when its signal comes.
func (o *Order) Arm(ctx context.Context, n *Node, groups [][]string, lockTimeout time.Duration) error {
	var body strings.Builder
	for i, group := range groups {
		if len(group) > 0 {
			fmt.Fprintf(&body, "IF NEW.step = %d THEN %s END IF;\n", i+1, block(group, lockTimeout))
		}
	}
	table, function := ident(o.signal()), o.signal().Schema+".change()"
	return postgres.ExecAll(ctx, n.Pool, fmt.Sprintf(`CREATE OR REPLACE FUNCTION %[2]s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %[3]s;
		REVOKE ALL ON FUNCTION %[2]s FROM PUBLIC;
		CREATE OR REPLACE TRIGGER change BEFORE INSERT ON %[1]s FOR EACH ROW EXECUTE FUNCTION %[2]s; ALTER TABLE %[1]s ENABLE REPLICA TRIGGER change`,
		table, function, postgres.EscapedLiteral("BEGIN\n"+body.String()+"RETURN NEW; END")))
}

// block is PL/pgSQL that repeats statements until they get their locks in time, and leaves the
// settings of the process that applies the stream as they were.
func block(statements []string, lockTimeout time.Duration) string {
	var saved, restore, run strings.Builder
	for i, name := range append(slices.Clone(pinned), "lock_timeout", "row_security") {
		fmt.Fprintf(&saved, "saved%d text := pg_catalog.current_setting('%s'); ", i, name)
		fmt.Fprintf(&restore, "PERFORM pg_catalog.set_config('%s', saved%d, false);\n", name, i)
	}
	for _, sql := range statements {
		fmt.Fprintf(&run, "PERFORM pg_catalog.set_config('lock_timeout', greatest(%d, pg_catalog.floor(1000 * extract(epoch FROM deadline - pg_catalog.clock_timestamp())))::text, true);\nEXECUTE %s;\n",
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

// Following returns what the source runs after the statement at a place in its transaction.
func (o *Order) Following(f *Fleet, place int, lockTimeout time.Duration) (statements []string) {
	group := slices.Index(o.Signals, place)
	if group < 0 {
		return nil
	}
	native := false
	for _, s := range o.Shares {
		if n := f.Node(s.Server); s.Signal != "" && !n.Slony() {
			native = true
		} else if s.Signal != "" && len(s.At[group]) > 0 {
			statements = append(statements, n.slonyScript(block(s.At[group], lockTimeout))...)
		}
	}
	if native {
		statements = append(statements, fmt.Sprintf("INSERT INTO %s VALUES (%d)", ident(o.signal()), group+1))
	}
	return statements
}

// CheckSignalled fails unless a subscriber that has caught up has had the source's last signal.
func (o *Order) CheckSignalled(ctx context.Context, n *Node) error {
	if n.Slony() {
		return nil
	}
	had, err := postgres.Holds(ctx, n.Pool, "EXISTS (SELECT FROM "+ident(o.signal())+" WHERE step = $1)", len(o.Signals))
	if err == nil && !had {
		err = fmt.Errorf("%s has passed the source's change without making it, because its subscription was altered or the transaction skipped\n  change it by hand, and copy the table again", n.Name)
	}
	return err
}

// CloseSignal removes the signal's table, from each subscriber once no row of it is on its way.
func (o *Order) CloseSignal(ctx context.Context, f *Fleet, p Patience) error {
	if links, err := o.signalled(f); err != nil || len(links) == 0 {
		return err
	}
	for _, n := range f.nodes() {
		if n != f.Source {
			if err := n.catchUpWhereEnabled(ctx, p); err != nil {
				return err
			}
		}
		if err := dropSchemas(ctx, n, []string{o.signal().Schema}); err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
	}
	return nil
}
