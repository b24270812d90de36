package sink

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// The SQLSTATEs that only this package tells apart.
const (
	exclusionViolation = "23P01"
	readOnly           = "25006"
	duplicateColumn    = "42701"
	tooManyColumns     = "54011"
)

const seeCheck = "instep check prints the grants that are needed"

var (
	errSuperseded = errors.New("another process has taken the copy over")
	errUnclaimed  = errors.New("the copy has not been claimed")
)

var errNoGeneration = contract.Reloadf("the copy has no record of its table")

// classify turns an error of the server that concerns one table into a fault, a resource error or a reload.
func classify(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok || ofOneTable(err):
		return err
	case postgres.Class(err) == "53" || blocked(err):
		return contract.ResourceError{Err: err}
	case postgres.Passing(err) || e.Code == readOnly || e.Severity == "FATAL":
		return err
	case e.Code == postgres.UndefinedTable:
		return contract.Reloadf("a table of its copy is gone: %s", e.Message)
	case e.Code == postgres.InsufficientPrivilege:
		return contract.Faultf("its copy cannot be written: %s; %s", e.Message, seeCheck)
	case e.Code == tooManyColumns:
		return contract.Faultf("its copy cannot be written: %s, and those that were dropped or moved count too; "+
			"rename the table in the copy, and it is made afresh", e.Message)
	case postgres.Class(err) == postgres.ClassIntegrity || e.Code == postgres.DependentObjects || e.Code == duplicateColumn:
		return contract.Faultf("what was added to its copy is in the way: %s; drop or change that in the copy", withDetail(e))
	}
	return contract.Faultf("its copy cannot be written: %s", withDetail(e))
}

// withDetail leaves out the detail that would quote a whole row.
func withDetail(e *pgconn.PgError) string {
	if e.Detail == "" || e.Code != postgres.DependentObjects && e.Code != postgres.UniqueViolation && e.Code != postgres.NotSupported {
		return e.Message
	}
	return e.Message + " (" + strings.ReplaceAll(e.Detail, "\n", "; ") + ")"
}

func blocked(err error) bool {
	code := postgres.Code(err)
	return code == postgres.LockNotAvailable || code == postgres.Deadlock
}

func ofOneTable(err error) bool {
	_, fault := errors.AsType[contract.Fault](err)
	_, resource := errors.AsType[contract.ResourceError](err)
	return fault || resource || errors.Is(err, contract.ErrReload)
}

func taken(name schema.Name) error {
	return contract.Faultf("the copy's database has a %s that instep did not make for this table, and leaves as it is; "+
		"rename or drop that, or leave the table out of tables", name)
}
