package shadow

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

// setup makes the shadows. It first repeats those of the script's statements whose types and functions they
// need, so that each name means what it does in the script. It then puts all that out of sight.
type setup struct {
	tx     postgres.Querier
	hidden string
	// instead gets the statements by which the commit adopts what has been hidden.
	instead map[int][]string
	// hide moves the new objects to the hidden schema. Restore is run after that, from last to first.
	hide, restore []string
}

func runSetup(ctx context.Context, tx postgres.Querier, shadows *plan.Shadows, instead map[int][]string) error {
	s := &setup{tx: tx, hidden: shadows.HiddenSchema, instead: instead}
	for _, step := range shadows.Setup {
		if err := s.run(ctx, step); err != nil {
			return fmt.Errorf("cannot make a shadow table: %w", err)
		}
	}
	slices.Reverse(s.restore)
	instead[shadows.End] = append(instead[shadows.End],
		"DROP FUNCTION IF EXISTS "+s.hidden+"."+plan.RefusingFunction, "DROP SCHEMA "+s.hidden)
	return postgres.ExecAll(ctx, tx, slices.Concat(s.hide, s.restore, []string{session.SilenceLimitSQL(session.FrozenAfter)})...)
}

func (s *setup) run(ctx context.Context, step plan.SetupStep) error {
	o := step.Object
	switch {
	case o == nil || o.Kind == rehearsal.NewExtension:
		return postgres.ExecAll(ctx, s.tx, step.SQL)
	case o.Kind == rehearsal.NewSchema:
		s.restore = append(s.restore, "DROP SCHEMA "+syntax.Written(o.Name))
		return postgres.ExecAll(ctx, s.tx, step.SQL)
	case o.Kind == rehearsal.RenamedType:
		var oid uint32
		if err := s.tx.QueryRow(ctx, "SELECT $1::text::regtype::oid", syntax.Written(o.Name)).Scan(&oid); err != nil {
			return postgres.Explained(err)
		}
		s.restore = append(s.restore, alterSQL(aType, oid, "RENAME TO "+postgres.Ident(o.Name.Relname)))
		return postgres.ExecAll(ctx, s.tx, step.SQL)
	case o.Kind == rehearsal.NewFunction:
		return s.create(ctx, step, aRoutine)
	}
	return s.create(ctx, step, aType)
}

// objectClass is how SQL speaks of types, or of functions.
type objectClass struct {
	keyword, cast string
	// newestSQL selects the oid and the schema of the last one that has been made with the name $1.
	newestSQL string
}

var (
	aType    = objectClass{"TYPE", "regtype", "SELECT oid, typnamespace::regnamespace::text FROM pg_catalog.pg_type WHERE typname = $1"}
	aRoutine = objectClass{"ROUTINE", "regprocedure", "SELECT oid, pronamespace::regnamespace::text FROM pg_catalog.pg_proc WHERE proname = $1"}
)

func (s *setup) create(ctx context.Context, step plan.SetupStep, class objectClass) error {
	if err := postgres.ExecAll(ctx, s.tx, step.SQL); err != nil {
		return err
	}
	var oid uint32
	var schema string
	const newestFirst = " ORDER BY age(xmin), cmin::text::int8 DESC LIMIT 1"
	if err := s.tx.QueryRow(ctx, class.newestSQL+newestFirst, step.Object.Name.Relname).Scan(&oid, &schema); err != nil {
		return postgres.Explained(err)
	}
	s.hide = append(s.hide, alterSQL(class, oid, "SET SCHEMA "+s.hidden))
	s.instead[step.Place] = []string{alterSQL(class, oid, "SET SCHEMA "+schema)}
	return nil
}

// alterSQL alters an object, whatever its name is by then.
func alterSQL(class objectClass, oid uint32, clause string) string {
	return "DO " + postgres.EscapedLiteral(fmt.Sprintf("BEGIN EXECUTE 'ALTER %s ' || %d::oid::%s || %s; END",
		class.keyword, oid, class.cast, postgres.EscapedLiteral(" "+clause)))
}
