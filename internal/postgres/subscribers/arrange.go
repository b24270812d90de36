package subscribers

import (
	"errors"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// divide puts every item before or after the source, and reports whether it could. It changes nothing
// if that would not keep the transaction's meaning.
func (tx *transaction) divide() bool {
	has := func(when timing) bool {
		return slices.ContainsFunc(tx.items, func(it *item) bool { return it.timing == when })
	}
	if has(inStream) {
		return false
	}
	lastBefore := -1
	for _, it := range tx.items {
		if it.timing == beforeSource && !it.preliminary {
			lastBefore = it.place
		}
	}
	early := func(it *item) bool { return it.timing == beforeSource || it.timing == anyTime && it.place < lastBefore }
	for i, it := range tx.items {
		if !early(it) {
			continue
		}
		if it.statement.Node.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_VIEW { // it must come back in the same commit
			if has(afterSource) {
				return false
			}
			lastBefore = tx.length
		}
		blocks := func(earlier *item) bool { return earlier.timing == afterSource && !it.mayPass(earlier) }
		if !it.preliminary && slices.ContainsFunc(tx.items[:i], blocks) {
			return false
		}
	}
	for _, it := range tx.items {
		if early(it) {
			it.timing = beforeSource
		} else {
			it.timing = afterSource
		}
	}
	return true
}

// moveIntoStream has the whole transaction made in the stream, but for the items that need rows which come after the commit.
func (tx *transaction) moveIntoStream() error {
	tx.items = slices.DeleteFunc(tx.items, func(it *item) bool { return it.preliminary })
	if err := tx.checkDeferred(); err != nil {
		return err
	}
	for i, it := range tx.items {
		switch {
		case it.statement.Node.GetCreateTableAsStmt() != nil:
			return errors.New("the rows of CREATE TABLE AS would reach a subscriber before its table, " +
				"since this transaction must be made at one position of the stream\n" +
				"  create the table and then insert the rows")
		case it.parent != nil && len(tx.writes) > 0: // in the stream its parent is still empty
			if err := checkLateForeignKey(it, tx.items[i:]); err != nil {
				return err
			}
		case !it.deferred:
			it.timing = inStream
			tx.signalAfter(it.place)
		}
	}
	return nil
}

// checkDeferred refuses a transaction in which something would overtake a deferred item.
func (tx *transaction) checkDeferred() error {
	for _, it := range tx.items {
		overtakes := func(other *item) bool {
			return !other.deferred && (other.place > it.place || other.place == it.place && other.timing == afterSource)
		}
		if it.deferred && slices.ContainsFunc(tx.items, overtakes) {
			return errors.New("a column with a value of its own in each row gets those values on a subscriber only after the commit, " +
				"and the rest of this transaction cannot wait\n" +
				"  add it in a file of its own")
		}
	}
	return nil
}

// checkLateForeignKey refuses a foreign key that is added after the commit, by names that later items change.
func checkLateForeignKey(key *item, later []*item) error {
	for _, it := range later {
		if it.statement.Renames() && (slices.Contains(it.tables, key.parent) || slices.Contains(it.tables, key.tables[0])) {
			return fmt.Errorf("a subscriber can get the foreign key to %s only after the commit, once it has copied that table, "+
				"and a later statement renames something in those tables\n"+
				"  add the foreign key last", key.parent.name)
		}
	}
	return nil
}

// signalAfter has the source signal after a statement. Statements between which no row is written have one signal.
func (tx *transaction) signalAfter(place int) {
	signals := tx.plan.Signals
	last := len(signals) - 1
	if last >= 0 && !slices.ContainsFunc(tx.writes, func(write int) bool { return signals[last] < write && write < place }) {
		signals[last] = place
		return
	}
	tx.plan.Signals = append(tx.plan.Signals, place)
}
