package alter

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// capture learns which rows of a table have changed, from the binary log or from triggers.
type capture interface {
	// collect takes what has been committed so far, as keyreplay.Session.Collect does.
	collect(ctx context.Context, s *session, thorough bool) (_ *dirt, more bool, err error)
	// confirm fails if something has happened that it cannot follow. It is called under the swap's locks too.
	confirm(ctx context.Context) error
	stop()
}

func (s *rebuildState) byTriggers() bool { return s.Log != syntax.Name{} }

// chooseCapture settles on triggers if they were asked for, or if the binary log will not do.
func (p *planner) chooseCapture(ctx context.Context, r *rehearsal, b *blueprint) error {
	r.triggers = p.opts.Capture == migrate.ByTriggers
	if r.triggers {
		return nil
	}
	grants, err := p.db.Grants(ctx)
	if err != nil {
		return err
	}
	findings, err := p.binlogFindings(ctx, grants, schemasOf(neighbours(r.change)))
	obstacle := firstProblem(findings)
	if i := slices.IndexFunc(b.key, func(c mysql.Column) bool { return c.Family() == mysql.Printed }); i >= 0 && obstacle == "" {
		obstacle = "instep cannot read a key of type " + b.key[i].Base + " from the binary log"
		if p.opts.Capture == migrate.ByBinlog {
			return errors.New(obstacle + "\n  leave out --capture")
		}
	}
	r.triggers = obstacle != "" && p.opts.Capture != migrate.ByBinlog
	if r.triggers {
		r.whyTriggers = fmt.Sprintf("changes to %s are captured by triggers, because %s", r.Before.Name, obstacle)
	}
	return err
}

// startCapture returns once every write is either visible to readers or going to be captured.
func (h *shadow) startCapture(ctx context.Context) (err error) {
	if h.byTriggers() {
		h.capture, err = h.startKeyLog(ctx)
	} else {
		h.capture, err = h.readBinlog(ctx)
	}
	if err != nil {
		return err
	}
	h.storage, err = h.storageOf(ctx, h.Before)
	return err
}

// survey checks that the table is as the rebuild found it, and works out what else must be watched.
func (h *shadow) survey(ctx context.Context) (err error) {
	err = h.checkUnchanged(ctx)
	if err == nil {
		h.watching, err = h.watches(ctx)
	}
	return err
}

// trace yields the keys of all rows that the dirt may have changed.
func (s *session) trace(ctx context.Context, d *dirt) iter.Seq2[[]rebuild.Key, error] {
	var searches []iter.Seq2[[]rebuild.Key, error]
	for l, parents := range d.lookups {
		searches = append(searches, s.children(ctx, l, slices.Collect(maps.Keys(parents))))
	}
	if d.sweep {
		searches = append(searches, s.sweep(ctx))
	}
	return func(yield func([]rebuild.Key, error) bool) {
		// Shorter first, so that numbers are in order and a batch touches neighbouring pages.
		keys := slices.SortedFunc(maps.Keys(d.keys), func(a, b rebuild.Key) int {
			if len(a) != len(b) {
				return len(a) - len(b)
			}
			return strings.Compare(string(a), string(b))
		})
		if !yield(keys, nil) {
			return
		}
		for _, search := range searches {
			for keys, err := range search {
				if !yield(keys, err) {
					return
				}
			}
		}
	}
}
