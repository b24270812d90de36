package source

import (
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate"
	"instep/internal/wait"
)

const (
	// A survey is this often with event triggers, and this often without.
	watchedEvery   = 10 * time.Second
	unwatchedEvery = time.Second
	// surveyShare keeps the surveys of a large catalog to one part in so many of the time.
	surveyShare = 20
	probeEvery  = 500 * time.Millisecond
	mostProbes  = 16
)

// pendingSurvey waits for the stream to reach its marker.
type pendingSurvey struct {
	marker   string
	catalog  *catalog
	refusals map[uint32]string
}

func (s *Source) nudge() {
	select {
	case s.nudges <- struct{}{}:
	default:
	}
}

// watch starts the tasks that read the source beside the stream.
func (st *stream) watch() {
	st.every(probeEvery, st.probe)
	v := &surveyor{stream: st, due: true}
	st.every(0, v.round)
}

// probe notes where the log ends now, so that a copy that has reached that point is known to be fresh.
func (st *stream) probe() error {
	var p change.Position
	var standbys string
	err := st.source.pool.QueryRow(st.ctx, "SELECT now(), (pg_current_wal_flush_lsn() - '0/0')::int8, current_setting('synchronous_standby_names')").Scan(&p.Time, &p.Order, &standbys)
	if err != nil {
		return err
	}
	if takesAnyStandby(standbys) {
		return replicate.Fatal{Err: errAnyStandby}
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.probes = append(st.probes[:min(len(st.probes), mostProbes)], p)
	return nil
}

// surveyor reads the catalog, keeps our publication in line with it, and sends what it found down
// the stream. It writes nothing while nothing changes.
type surveyor struct {
	*stream
	sent string
	due  bool // a survey must be sent, even if it finds the same
}

func (v *surveyor) round() error {
	s, began := v.source, time.Now()
	// Read after the survey, these could include a shadow that has just been swapped in.
	rows, _ := s.pool.Query(v.ctx, "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1", s.name) // CollectRows has the error
	listed, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	if err != nil {
		return err
	}
	c, err := s.survey(v.ctx)
	if err != nil {
		return err
	}
	took := time.Since(began)
	refusals, unfinished := map[uint32]string{}, false
	if s.ownPublication() {
		var changed bool
		changed, unfinished, err = v.publish(c, listed, refusals)
		if err == nil && changed {
			c, err = s.survey(v.ctx)
		}
	}
	if err == nil {
		err = v.send(c, refusals)
	}
	if err != nil {
		return err
	}
	pause := max(watchedEvery, surveyShare*took)
	if unfinished {
		pause = max(50*time.Millisecond, 2*took)
	} else if c.watch == "" || !v.definitions.watched() {
		pause = max(unwatchedEvery, surveyShare*took)
	}
	select {
	case <-s.nudges:
		v.due = true
		return wait.Sleep(v.ctx, took) // anyone can cause a nudge
	case <-time.After(pause):
	case <-v.ctx.Done():
	}
	return nil
}

func (v *surveyor) send(c *catalog, refusals map[uint32]string) error {
	text := c.text + fmt.Sprint(refusals)
	v.due = v.due || text != v.sent
	if !v.due {
		return nil
	}
	survey := &pendingSurvey{rand.Text(), c, refusals}
	v.mu.Lock()
	free := v.pending == nil
	if free {
		v.pending = survey
	}
	v.overdue = !free
	v.mu.Unlock()
	v.due = false
	if !free {
		return nil
	}
	v.sent = text
	_, err := v.source.mark(v.ctx, survey.marker)
	return err
}

// publish adds the tables that can be published, and removes any other.
func (v *surveyor) publish(c *catalog, listed []uint32, refusals map[uint32]string) (changed, unfinished bool, err error) {
	s := v.source
	fit, actions := map[uint32]bool{}, map[uint32]publicationAction{}
	for _, d := range c.tables {
		fit[d.OID] = d.Unfit == ""
		if fit[d.OID] && !slices.ContainsFunc(d.Publications, func(m membership) bool { return m.Listed }) {
			actions[d.OID] = addTable
		}
	}
	for _, oid := range listed {
		if !fit[oid] {
			actions[oid] = removeTable
		}
	}
	for oid, action := range actions {
		switch err := s.publish(v.ctx, v.definitions.in, action, oid); {
		case err == nil:
			changed = true
		case postgres.Code(err) == postgres.InsufficientPrivilege:
			refusals[oid] = "it cannot be published: " + postgres.Message(err) + "; instep check --sql prints the set-up for an administrator"
		case postgres.Passing(err), postgres.Code(err) == postgres.UndefinedObject: // a new start makes the publication again
			return false, false, err
		case postgres.Code(err) == postgres.LockNotAvailable:
			unfinished = true
		default: // most likely it has just been dropped or renamed
			refusals[oid], changed = "it cannot be published: "+postgres.Message(err), true
		}
	}
	return changed, unfinished, nil
}

func (st *stream) handleMarker(marker string, h change.Handler) error {
	st.mu.Lock()
	survey, overdue := st.pending, st.overdue
	if survey == nil || survey.marker != marker {
		st.mu.Unlock()
		return nil
	}
	st.pending, st.overdue = nil, false
	st.mu.Unlock()
	whole, err := st.definitions.surveyed(h, survey.catalog, survey.refusals)
	if whole && err == nil {
		h.Surveyed()
	}
	if overdue || !whole {
		st.source.nudge()
	}
	return err
}
