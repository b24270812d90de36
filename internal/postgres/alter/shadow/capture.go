package shadow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
)

// loggingFunctionSQL defines the trigger's function as one that logs the keys that a write touches.
func loggingFunctionSQL(s *Table) string { return captureFunctionSQL(s, "") }

// dualFunctionSQL defines it as one that writes the rows to the shadow instead while a condition holds,
// so that a snapshot from before the swap finds them there. It reads them from the table, which a later
// trigger may have changed. It logs what it cannot write, since the application must see no error of
// ours, and for that the shadow's deferrable constraints are checked at once.
//
// The condition is tested again under the shadow's lock. So once it has ended, whoever may still write the shadow has that lock.
func dualFunctionSQL(s *Table, condition string, deferrable []string) string {
	immediately := ""
	if len(deferrable) > 0 {
		immediately = "SET CONSTRAINTS " + strings.Join(deferrable, ", ") + " IMMEDIATE;"
	}
	inTable := fmt.Sprintf("(%s) IN ((%s), (%s))", s.key(""), s.key("OLD."), s.key("NEW."))
	inShadow := fmt.Sprintf("(%s) IN ((%s), (%s))", s.shadowKey(""), s.newKey("OLD."), s.newKey("NEW."))
	return captureFunctionSQL(s, fmt.Sprintf(`
  IF %[1]s THEN BEGIN
    LOCK TABLE ONLY %[2]s IN ROW EXCLUSIVE MODE;
    IF %[1]s THEN
      %[3]s
      DELETE FROM %[2]s WHERE %[4]s;
      IF FOUND OR TG_OP = 'INSERT' OR current_setting('transaction_isolation') = 'read committed' THEN
        %[5]s;
        RETURN NULL;
      END IF;
    END IF;
  EXCEPTION WHEN OTHERS THEN NULL;
  END; END IF;`, condition, s.shadow(), immediately, inShadow, s.copySQL(inTable)))
}

// captureFunctionSQL defines a function that logs the keys, unless the statements before that have returned.
func captureFunctionSQL(s *Table, before string) string {
	body := before + fmt.Sprintf(`
  IF TG_OP <> 'INSERT' THEN INSERT INTO %[1]s VALUES (%[2]s); END IF;
  IF TG_OP = 'INSERT' OR TG_OP = 'UPDATE' AND NOT ROW(%[2]s)::record *= ROW(%[3]s)::record THEN INSERT INTO %[1]s VALUES (%[3]s); END IF;`,
		s.log(), s.key("OLD."), s.key("NEW."))
	return fmt.Sprintf(`SELECT set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''), 'pg_temp'), true);
		CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
		SET search_path FROM CURRENT SET TimeZone FROM CURRENT SET DateStyle FROM CURRENT SET IntervalStyle FROM CURRENT
		SET bytea_output FROM CURRENT SET default_text_search_config FROM CURRENT
		SET lc_monetary FROM CURRENT SET lc_numeric FROM CURRENT SET lc_time FROM CURRENT
		SET extra_float_digits FROM CURRENT SET row_security = off SET enable_seqscan = off AS %s`,
		s.function(), postgres.EscapedLiteral("#variable_conflict use_column\nBEGIN"+body+"\n  RETURN NULL;\nEND"))
}

// sealedFunctionSQL defines it as one that fails, for the part of the commit in which a write could no longer reach the shadow.
func sealedFunctionSQL(s *Table) string {
	message := "a trigger or a foreign key writes " + s.Tree.Root().String() + " halfway through its change; " +
		"move the statements after the one that causes it to a later file"
	return "CREATE OR REPLACE FUNCTION " + s.function() + " RETURNS trigger LANGUAGE plpgsql AS " +
		postgres.EscapedLiteral("BEGIN RAISE USING MESSAGE = "+postgres.EscapedLiteral(message)+"; END")
}

// startCapture creates the triggers, unless that has been done. Their locks wait for the writers that they would miss.
func startCapture(ctx context.Context, c *Config) error {
	s := c.State
	if s.Capturing {
		return nil
	}
	statements := collect(s, func(t *Table) []string {
		own := []string{"CREATE TRIGGER " + captureTrigger + " AFTER INSERT OR UPDATE OR DELETE ON " + t.table() +
			" FOR EACH ROW EXECUTE FUNCTION " + t.function()}
		for _, r := range t.Tree {
			own = append(own, "ALTER TABLE "+r.Live()+" ENABLE ALWAYS TRIGGER "+captureTrigger)
		}
		return own
	})
	return c.Session.Retry(ctx, func(a *session.Attempt) (err error) {
		if err := a.LockOutVacuum(ctx, s.liveNames()...); err != nil {
			return err
		}
		if err := stopWriters(ctx, a, s); err != nil {
			return err
		}
		if err := a.Run(ctx, statements...); err != nil {
			return err
		}
		for _, t := range s.tables() {
			t.Triggers, err = triggerVersions(ctx, a.Conn, t)
			if err != nil {
				return err
			}
		}
		return c.setFlag(ctx, a.Conn, &s.Capturing)
	})
}

// resumeLogging ends the dual write of an earlier process. Its lock waits for the writers of that time.
func resumeLogging(ctx context.Context, c *Config) error {
	s := c.State
	if !s.Dual {
		return nil
	}
	s.Dual = false
	functions := collect(s, func(t *Table) []string { return []string{loggingFunctionSQL(t)} })
	return c.Session.Retry(ctx, func(a *session.Attempt) error {
		if err := a.LockOutVacuum(ctx, s.liveNames()...); err != nil {
			return err
		}
		if err := stopWriters(ctx, a, s); err != nil {
			return err
		}
		if err := a.Run(ctx, append(functions, session.ResetRoleSQL)...); err != nil {
			return err
		}
		return c.Save(ctx, a.Conn)
	})
}

// stopWriters waits for the tables' writers and keeps new ones out. Reads go on.
func stopWriters(ctx context.Context, a *session.Attempt, s *State) error {
	return a.LockTables(ctx, collect(s, func(t *Table) []session.TableLock { return []session.TableLock{{Table: t.table()}} }))
}

// triggerVersions names the catalog rows of the triggers that are enabled. Disabling one gives it another row.
func triggerVersions(ctx context.Context, q postgres.Querier, s *Table) ([]string, error) {
	const sql = "SELECT xmin::text FROM pg_catalog.pg_trigger WHERE tgrelid = ANY ($1) AND tgname = $2 AND tgenabled = 'A' ORDER BY tgrelid"
	return postgres.Texts(ctx, q, sql, s.Tree.OIDs(), captureTrigger)
}

// checkCaptured fails if the trigger may have missed a write, even though it is enabled again.
func checkCaptured(ctx context.Context, q postgres.Querier, s *Table) error {
	now, err := triggerVersions(ctx, q, s)
	if err != nil {
		return err
	}
	if len(now) != len(s.Tree) || s.Triggers != nil && !slices.Equal(now, s.Triggers) {
		return fmt.Errorf("the trigger %s on %s was disabled while its shadow was being filled\n"+
			"  run the same command again once nothing disables the table's triggers", captureTrigger, s.Tree.Root())
	}
	return nil
}
