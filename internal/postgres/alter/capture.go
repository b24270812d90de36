package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
)

const captureTrigger = "instep_capture"

// loggingFunction defines the trigger's function as one that logs the keys that a write touches.
func (b *blueprint) loggingFunction() string { return b.captureFunction("") }

// dualFunction defines it as one that writes the rows to the shadow instead while a condition holds,
// so that a snapshot from before the swap finds them there. It reads them from the table, which a later
// trigger may have changed. It logs what it cannot write, since the application must see no error of
// ours, and for that the shadow's deferrable constraints are checked at once.
//
// The condition is tested again under the shadow's lock, so once it has ended, whoever may still write the shadow has that lock.
func (b *blueprint) dualFunction(condition string, deferrable []string) string {
	immediately := ""
	if len(deferrable) > 0 {
		immediately = "SET CONSTRAINTS " + strings.Join(deferrable, ", ") + " IMMEDIATE;"
	}
	touched := fmt.Sprintf("(%s) IN ((%s), (%s))", b.key("%[1]s"), b.key("OLD.%[1]s"), b.key("NEW.%[1]s"))
	stored := fmt.Sprintf("(%s) IN ((%s), (%s))", b.key("%[1]s"), b.key("OLD.%[1]s::%[3]s"), b.key("NEW.%[1]s::%[3]s"))
	return b.captureFunction(fmt.Sprintf(`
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
  END; END IF;`, condition, b.shadow(), immediately, stored, b.insert(touched)))
}

// captureFunction logs the keys, unless the statements before that have returned.
func (b *blueprint) captureFunction(before string) string {
	body := before + fmt.Sprintf(`
  IF TG_OP <> 'INSERT' THEN INSERT INTO %[1]s VALUES (%[2]s); END IF;
  IF TG_OP = 'INSERT' OR TG_OP = 'UPDATE' AND NOT ROW(%[2]s)::record *= ROW(%[3]s)::record THEN INSERT INTO %[1]s VALUES (%[3]s); END IF;`,
		b.log(), b.key("OLD.%[1]s"), b.key("NEW.%[1]s"))
	return fmt.Sprintf(`SELECT set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''), 'pg_temp'), true);
		CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
		SET search_path FROM CURRENT SET TimeZone FROM CURRENT SET DateStyle FROM CURRENT SET IntervalStyle FROM CURRENT
		SET extra_float_digits FROM CURRENT SET row_security = off SET enable_seqscan = off AS %s`,
		b.function(), postgres.EscapedLiteral("#variable_conflict use_column\nBEGIN"+body+"\n  RETURN NULL;\nEND"))
}

// capture starts the trigger. Its lock waits for the writers that it would miss.
func (h *shadow) capture(ctx context.Context) error {
	if h.Capturing {
		return nil
	}
	return h.script.briefly(ctx, h.conn, h.job, func(a *attempt) (err error) {
		if err := a.reserve(ctx, h.table()); err != nil {
			return err
		}
		statements := []string{"CREATE TRIGGER " + captureTrigger + " AFTER INSERT OR UPDATE OR DELETE ON " + h.table() + " FOR EACH ROW EXECUTE FUNCTION " + h.function()}
		for _, r := range h.Tree {
			statements = append(statements, "ALTER TABLE "+r.live()+" ENABLE ALWAYS TRIGGER "+captureTrigger)
		}
		if err := a.run(ctx, statements...); err != nil {
			return err
		}
		h.Triggers, err = h.triggerVersions(ctx, a)
		if err != nil {
			return err
		}
		return h.record(ctx, a, &h.Capturing)
	})
}

// triggerVersions names the catalog rows of the triggers that are enabled. Disabling one gives it another row.
func (b *blueprint) triggerVersions(ctx context.Context, q postgres.Querier) ([]string, error) {
	return postgres.Texts(ctx, q, "SELECT xmin::text FROM pg_catalog.pg_trigger WHERE tgrelid = ANY ($1) AND tgname = $2 AND tgenabled = 'A' ORDER BY tgrelid", oidsOf(b.Tree), captureTrigger)
}

// checkCaptured fails if the trigger may have missed a write, even though it is enabled again.
func (b *blueprint) checkCaptured(ctx context.Context, q postgres.Querier) error {
	now, err := b.triggerVersions(ctx, q)
	if err != nil {
		return err
	}
	if len(now) != len(b.Tree) || b.Triggers != nil && !slices.Equal(now, b.Triggers) {
		return fmt.Errorf("the trigger %s on %s was disabled while its shadow was being filled\n  run the same command again once nothing disables the table's triggers", captureTrigger, b.Tree[0])
	}
	return nil
}
