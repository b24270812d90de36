package sink

import (
	"errors"
	"fmt"
	"io/fs"

	"instep/internal/lake"
	"instep/internal/lake/catalog"
	"instep/internal/lake/evolution"
	"instep/internal/lake/warehouse"
	"instep/internal/replicate/contract"
)

// fatal marks an error of the whole lake that will not pass.
func fatal(err error) error {
	if contract.Is[catalog.Refusal](err) || errors.Is(err, fs.ErrPermission) {
		return contract.Fatal{Err: err}
	}
	return err
}

// classify says of an error that concerns one table whether a reload fixes it, or a person must.
func classify(err error) error {
	switch {
	case warehouse.IsDamage(err), errors.Is(err, lake.ErrLoadEnded):
		return contract.Reloadf("%v", err)
	case contract.Is[evolution.Incompatible](err):
		return contract.Fault{Err: err}
	}
	return err
}

func inTheWay(t *lake.Table) error {
	const advice = "\n  leave the table out, or give the copy a lake of its own"
	switch {
	case t.Err != nil && !t.Foreign():
		return fmt.Errorf("%w\n  restore the file, or delete the table's row from iceberg_tables in the catalog", t.Err)
	case t.Owner() != "":
		return fmt.Errorf("the lake has a table %s of the copy %s%s", t.Name, t.Owner(), advice)
	}
	return fmt.Errorf("the lake has a table %s that no pipeline made%s", t.Name, advice)
}
