package plan

import (
	"context"
	"slices"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// ALTERs of one table that follow each other are joined into one, so that the rows are read once.
//
// The clauses of one ALTER act on the table as it was before it, so joining can change their meaning.
// They are joined only where all of this holds:
//
//   - Rehearsed in turn and rehearsed joined, they give the same definition and the same source for each column.
//   - No statement disturbs what an earlier one has converted, computed or checked: see footprint.go.
//   - The joined statement needs no costlier method than the costliest of them, and leaves a rebuild possible where it was.
//
// So if the joined statement succeeds, they would have in turn, with the same rows. If it fails,
// package alter tries fewer of them, until the one that fails stands alone.

// maxNeighbours bounds the work of a plan. A table has no more indexes than this.
const maxNeighbours = 64

// cost orders the ways of carrying out a statement.
type cost int

const (
	costsNothing cost = iota
	costsIndexes
	costsRewrite
	costsRebuild
	costsBlocking
)

func (r *Rehearsal) cost() cost {
	switch {
	case r.blocking:
		return costsBlocking
	case r.Method == migrate.Rebuild:
		return costsRebuild
	case r.Method != migrate.InPlace:
		return costsNothing
	case r.work == buildsIndexes:
		return costsIndexes
	}
	return costsRewrite
}

// rehearseNeighbours joins as many as it can of the first units, and applies them to the copies.
// It returns nil, and leaves the copies as they were, if the first is best left alone.
func (p *planner) rehearseNeighbours(ctx context.Context, units []script.Unit) (*Rehearsal, error) {
	units = p.neighbours(units)
	if len(units) < 2 {
		return nil, nil
	}
	needless, err := p.needsNoCopy(ctx, units[0])
	if needless || err != nil {
		return nil, err
	}
	turns, err := p.rehearseInTurn(ctx, units)
	if err != nil {
		return nil, err
	}
	for ; len(turns) > 1; turns = turns[:len(turns)-1] {
		if !worthJoining(turns) {
			continue
		}
		joined, err := p.rehearseJoined(ctx, turns)
		if err != nil {
			return nil, err
		}
		if joined == nil {
			continue
		}
		a := joined.Unit.Alter
		if err := p.link(ctx, append(a.Others(), a.Table)...); err != nil {
			return nil, err
		}
		return joined, p.tryAlter(ctx, a)
	}
	return nil, nil
}

// mostJoined counts the statements from i on that may be joined. Those of a file with other options may not.
func mostJoined(s *script.Script, i int) int {
	statements := s.Statements[i:min(len(s.Statements), i+maxNeighbours)]
	for n, st := range statements {
		if st.Directives.AllowBlocking != statements[0].Directives.AllowBlocking {
			return n
		}
	}
	return len(statements)
}

// neighbours returns the first units, as far as they alter one table with clauses that can stand beside others.
func (p *planner) neighbours(units []script.Unit) []script.Unit {
	units = units[:min(len(units), p.maxJoined)]
	for i, u := range units {
		if u.Alter == nil || p.db.Fold(u.Alter.Table) != p.db.Fold(units[0].Alter.Table) || slices.ContainsFunc(u.Alter.Clauses, standsAlone) {
			return units[:i]
		}
	}
	return units
}

// standsAlone reports whether a clause cannot be joined, or has an effect that no rehearsal shows.
func standsAlone(c syntax.Clause) bool {
	return c.Action == syntax.RenameTable || c.Action >= syntax.Repartition || c.Tokens.HasPrefix("ORDER")
}

// needsNoCopy spares the rehearsals where the server would run each statement at once.
func (p *planner) needsNoCopy(ctx context.Context, u script.Unit) (bool, error) {
	if p.opts.Rebuild || p.opts.Hold && !u.Fresh {
		return false, nil
	}
	if u.Fresh {
		return true, nil
	}
	filled, err := p.db.HasRows(ctx, u.Alter.Table, "TRUE")
	if mysql.IsRefusal(err) {
		return false, nil // an earlier statement may give a table this name
	}
	return !filled, err
}

// rehearseInTurn rehearses the units on a fork, up to the first that cannot join those before it.
func (p *planner) rehearseInTurn(ctx context.Context, units []script.Unit) (turns []*Rehearsal, err error) {
	fork, err := p.fork(ctx)
	if err != nil {
		return nil, err
	}
	defer fork.box.close(ctx)
	fork.live = false // so that each Before is printed as the After that precedes it
	var earlier footprint
	for _, u := range units {
		r, err := fork.rehearse(ctx, u)
		if err != nil {
			return turns, unlessAboutStatement(ctx, err)
		}
		startsCheaply := len(turns) == 0 && r.cost() == costsNothing
		if startsCheaply || r.blocking || !earlier.add(&r.Change) {
			break
		}
		turns = append(turns, r)
	}
	return turns, nil
}

// unlessAboutStatement passes over a refusal, which is reported when its statement is rehearsed alone.
func unlessAboutStatement(ctx context.Context, err error) error {
	if ctx.Err() != nil || mysql.IsDisconnect(err) || mysql.IsPassing(err) {
		return err
	}
	return nil
}

func highestCost(turns []*Rehearsal) (highest cost) {
	for _, r := range turns {
		highest = max(highest, r.cost())
	}
	return highest
}

// worthJoining spares the rehearsal of statements that would save nothing together.
func worthJoining(turns []*Rehearsal) bool {
	// Alone, the server adds or drops a column at once. Beside an index it rewrites the table.
	changesColumns := func(r *Rehearsal) bool { return len(r.Change.Before.Columns) != len(r.Change.After.Columns) }
	if highestCost(turns) == costsIndexes && slices.ContainsFunc(turns, changesColumns) {
		return false
	}
	return turns[len(turns)-1].cost() != costsNothing
}

// rehearseJoined rehearses the statements as one, on a fork. It returns nil unless that does as they do in turn.
func (p *planner) rehearseJoined(ctx context.Context, turns []*Rehearsal) (*Rehearsal, error) {
	a := turns[0].Unit.Alter.WithHints("")
	for _, r := range turns[1:] {
		a.Clauses = append(a.Clauses, r.Unit.Alter.WithHints("").Clauses...)
	}
	u := turns[0].Unit.As(a)
	u.Advance = turns[len(turns)-1].Unit.Advance

	fork, err := p.fork(ctx)
	if err != nil {
		return nil, err
	}
	defer fork.box.close(ctx)
	joined, err := fork.rehearse(ctx, u)
	if err != nil {
		return nil, unlessAboutStatement(ctx, err)
	}
	if joined.cost() == costsNothing || joined.cost() > highestCost(turns) || losesRebuild(joined, turns) || !sameOutcome(joined, turns) {
		return nil, nil
	}
	joined.Joined = turns
	return joined, nil
}

// losesRebuild reports whether only the joining rules a rebuild out, as when one statement adds the key that the next relies on.
// The server's rewrite would then be forced, which cannot be throttled and may lose a row.
func losesRebuild(joined *Rehearsal, turns []*Rehearsal) bool {
	return !joined.CanRebuild && (turns[0].CanRebuild || highestCost(turns) == costsRebuild)
}

// sameOutcome reports whether the joined statement leaves the table as the statements do in turn.
func sameOutcome(joined *Rehearsal, turns []*Rehearsal) bool {
	last := turns[len(turns)-1].Change
	sources := slices.Clone(last.Sources)
	newKeys := slices.Clone(last.NewKeys)
	inPlace := last.InPlace
	for _, r := range slices.Backward(turns[:len(turns)-1]) {
		for i, name := range sources {
			source, _ := r.Change.SourceColumn(name)
			sources[i] = source.Name
		}
		newKeys = append(newKeys, r.Change.NewKeys...)
		inPlace = inPlace && r.Change.InPlace
	}
	c := joined.Change
	return syntax.Difference(last.After.Definition, c.After.Definition) == "" &&
		slices.Equal(last.After.Columns, c.After.Columns) &&
		slices.Equal(sources, c.Sources) &&
		slices.Equal(slices.Sorted(slices.Values(newKeys)), slices.Sorted(slices.Values(c.NewKeys))) &&
		inPlace == c.InPlace
}
