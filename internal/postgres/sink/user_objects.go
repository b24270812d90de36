package sink

import (
	_ "embed"
	"slices"

	"instep/internal/postgres"
	"instep/internal/replicate/contract"
)

var (
	//go:embed sql/user_objects.sql
	userObjectsSQL string
	//go:embed sql/grants.sql
	grantsSQL string
	//go:embed sql/default_grants.sql
	defaultGrantsSQL string
	//go:embed sql/bare.sql
	bareSQL string
)

// userObject is a view, an index or something else of the users' that has to make way while a column changes.
type userObject struct {
	what string
	make []string
	// optional says that it goes with its column, unless another has taken that one's name.
	optional bool
}

// dropUserObjects removes the views that use the changing or the leaving columns, and notes all else that goes
// with the leaving ones. Whatever it does not know makes the server refuse the change.
func (tx transaction) dropUserObjects(r *relation, ownKey string, changing, leaving []int16, forGood bool) ([]userObject, error) {
	if len(changing)+len(leaving) == 0 {
		return nil, nil
	}
	type found struct {
		What         string
		View         uint32
		Remove       string
		Make, Finish []string
	}
	notNull := append([]int16{}, leaving...) // a nil slice would be sent as NULL
	all, err := postgres.Rows[found](tx.ctx, tx.conn, userObjectsSQL, r.oid, slices.Concat(changing, leaving), notNull, ownKey)
	if err != nil {
		return nil, err
	}
	objects := make([]userObject, len(all))
	for i, f := range slices.Backward(all) {
		var grants []string
		if f.View != 0 {
			grants, err = postgres.Texts(tx.ctx, tx.conn, grantsSQL, f.View)
			if err != nil {
				return nil, inTheWay(f.What, err)
			}
		}
		if f.Remove != "" {
			if err := tx.run(f.Remove); err != nil {
				return nil, inTheWay(f.What, err)
			}
		}
		objects[i] = userObject{what: f.What, make: slices.Concat(f.Make, grants, f.Finish), optional: forGood && f.View == 0}
	}
	return objects, nil
}

func (tx transaction) restoreUserObjects(objects []userObject) error {
	for _, a := range objects {
		if len(a.make) == 0 {
			continue
		}
		err := tx.try(func() error { return tx.run(a.make...) })
		if err != nil && (!a.optional || postgres.Passing(err) || blocked(err)) {
			return inTheWay(a.what, err)
		}
	}
	return nil
}

func inTheWay(what string, err error) error {
	if postgres.Passing(err) || blocked(err) {
		return err
	}
	return contract.Faultf("%s in the copy cannot follow the table's new definition: %s; drop or change it there",
		what, postgres.Message(err))
}
