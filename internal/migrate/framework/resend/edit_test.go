package resend

import "testing"

// A statement that was cut short has run if its table has changed, but not if a new statement has changed it.
func TestANewStatementIsNotTakenForOneThatWasCutShort(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "create a")
	r, err := db.open(t.Context())
	must(t, err)
	_, err = r.Begin(t.Context(), statementOf("add a x"))
	must(t, err)
	must(t, db.migrate(t.Context(), []string{"add a y", "add a x"}))
	db.wantRan(t, "add a y", "add a x")
}
