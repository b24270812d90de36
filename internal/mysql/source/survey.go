package source

import (
	"context"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/schema"
	"instep/internal/wait"
)

const (
	// surveyEvery bounds how long DDL that was kept out of the log goes unnoticed.
	surveyEvery = 10 * time.Second
	// surveyShare keeps routine surveys of a large catalog to one part in so many of the time.
	surveyShare = 20
	// surveyRest lets DDL that the catalog already shows reach the log.
	surveyRest = 50 * time.Millisecond
)

// survey is the catalog as it was somewhere between two positions. It holds for any table that has
// had no DDL since the first.
type survey struct {
	catalog
	from, to binlog.Position
	took     time.Duration
	// applied delivers the names of the tables that the stream has afterwards.
	applied chan []schema.Name
}

func (s *Source) survey(ctx context.Context, known []schema.Name) (v *survey, err error) {
	began := time.Now()
	v = &survey{applied: make(chan []schema.Name, 1)}
	v.from, err = s.settle(ctx, nil)
	if err != nil {
		return nil, err
	}
	v.catalog, err = s.readCatalog(ctx, known)
	if err != nil {
		return nil, err
	}
	v.to, err = binlog.End(ctx, s.db)
	v.took = time.Since(began)
	return v, err
}

func (st *stream) keepSurveying(v *survey) (err error) {
	for {
		st.mu.Lock()
		st.pending = v
		st.mu.Unlock()
		signal(st.inbox.arrived)
		var known []schema.Name
		select {
		case known = <-v.applied:
		case <-st.ctx.Done():
			return st.ctx.Err()
		}
		select {
		case <-st.nudges:
		case <-time.After(max(surveyEvery, surveyShare*v.took)):
		case <-st.ctx.Done():
		}
		if err := wait.Sleep(st.ctx, max(surveyRest, v.took)); err != nil {
			return err
		}
		if err := st.source.requireLogged(st.ctx); err != nil {
			return err
		}
		v, err = st.source.survey(st.ctx, known)
		if err != nil {
			return err
		}
	}
}

// overtaken reports whether DDL may have changed a table, or one of its parents, since the survey began.
func (ts *tables) overtaken(v *survey, name schema.Name) bool {
	names := []schema.Name{name, {Schema: name.Schema}}
	if found := v.catalog[name]; found != nil {
		for _, link := range found.Links {
			names = append(names, link.Parent)
		}
	}
	return slices.ContainsFunc(names, func(n schema.Name) bool {
		at, changed := ts.changedAt[n]
		return changed && v.from.Before(at)
	})
}

func (st *stream) applySurvey(v *survey, h change.Handler) error {
	ts := &st.tables
	names, whole := v.names(), true
	for name := range ts.byName {
		if v.catalog[name] == nil {
			names = append(names, name)
		}
	}
	var adopted []*table
	for _, name := range names {
		t, found := ts.byName[name], v.catalog[name]
		if ts.overtaken(v, name) {
			whole = whole && t != nil && t.unsure == "" && !t.disputed
			continue
		}
		if t == nil {
			t = newTable(name, &shape.Table{})
			t.unsure = "first load"
		}
		wasUnsure := t.unsure != ""
		if err := st.reconcile(h, t, found); err != nil {
			return err
		}
		whole = whole && !t.disputed
		if wasUnsure && found != nil {
			adopted = append(adopted, t)
		}
	}
	for _, t := range adopted { // the cascades that passed through it meanwhile have not been followed
		for _, link := range t.shape.Links {
			anyCascade(h, child{t, link})
		}
	}
	if whole {
		h.Surveyed()
		clear(ts.changedAt)
	} else {
		signal(st.nudges)
	}
	v.applied <- ts.names()
	return nil
}

// reconcile brings a table in line with what a survey found of it, which may be nothing.
func (st *stream) reconcile(h change.Handler, t *table, found *shape.Table) error {
	ts := &st.tables
	if found != nil && len(found.Columns) == 0 { // it cannot be read, but its columns keep their ids
		problem := found.Unfit
		found = t.shape.Clone()
		found.Unfit = problem
	} else if listed := found; found != nil {
		found = listed.WithIDsOf(t.shape, func(place int) string { return listed.Columns[place].Name })
	}
	switch {
	case t.unsure == "" && found != nil && found.Equal(t.shape):
		return st.relink(h, t, found)
	case t.unsure == "" && !t.disputed && st.source.wanted(t.name):
		t.disputed = true // MariaDB's catalog can show DDL that it has yet to log
		return nil
	case found == nil:
		t.disputed = false
		return ts.drop(h, t)
	}
	why := t.unsure
	t.shape, t.unsure = found, ""
	if why == "" {
		why = "its definition changed without a trace in the log"
	}
	return ts.define(h, t, schema.Evidence{Doubt: why})
}

// relink takes what does not show in the columns from the survey: links, the default character set, the name of its key.
func (st *stream) relink(h change.Handler, t *table, found *shape.Table) error {
	was := t.shape
	t.disputed = false
	if slices.EqualFunc(was.Links, found.Links, change.Link.Equal) && was.Charset == found.Charset && was.KeyIndex == found.KeyIndex {
		return nil
	}
	t.shape = was.Clone()
	t.shape.Links = found.Links
	t.shape.Charset = found.Charset
	t.shape.KeyIndex = found.KeyIndex
	if err := st.tables.define(h, t, schema.Evidence{}); err != nil {
		return err
	}
	suspectOthers(h, t, was.Links)
	return nil
}
