package alter

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// mostUnderLock is how many logged keys may be replayed while the application waits.
const mostUnderLock = 5000

var errBacklog = fmt.Errorf("%w, because more than %d rows changed since the last replay, and the writers would have to wait for those", migrate.ErrBlocked, mostUnderLock)

// Swap implements rebuild.LoggedShadow.
//
// A session takes its snapshot before it queues for a lock, and would not see rows that were
// replayed under that lock. So the trigger first begins to write the shadow itself, and the swap
// waits until every snapshot is later than that.
func (h *shadow) Swap(ctx context.Context) error {
	if err := h.prepareSubscriptions(ctx); err != nil {
		return err
	}
	if h.script.stream != nil {
		return h.rehearseSwap(ctx)
	}
	if !h.dual.active() {
		if err := h.enterDual(ctx); err != nil {
			return err
		}
	}
	err := h.swapInDual(ctx)
	if errors.Is(err, errBacklog) {
		h.dual.end()
	}
	return err
}

// prepareSubscriptions may wait for a subscriber, and so comes before the dual phase.
func (h *shadow) prepareSubscriptions(ctx context.Context) error {
	if h.Dual || h.subscriptionsReady {
		return nil
	}
	if err := h.script.node.Enlist(ctx, h.twins()); err != nil {
		return err
	}
	if err := h.script.arm(ctx, h.job, h.state); err != nil {
		return err
	}
	h.subscriptionsReady = true
	return nil
}

func (h *shadow) swapInDual(ctx context.Context) error {
	if err := h.dual.awaitSnapshots(ctx); err != nil {
		return err
	}
	if err := h.readNotice(ctx); err != nil {
		return err
	}
	return h.try(ctx, &h.Swapped, func(ctx context.Context, a *attempt) error {
		if err := h.lock(ctx, a); err != nil {
			return err
		}
		if err := h.dual.check(ctx, a); err != nil {
			return err
		}
		if err := h.checkBacklog(ctx, a); err != nil {
			return err
		}
		return h.exchange(ctx, a)
	})
}

// rehearseSwap readies a subscriber's swap, which the stream makes whether or not instep is alive.
// So its dual phase has no end.
func (h *shadow) rehearseSwap(ctx context.Context) error {
	if !h.Dual {
		if err := h.beginDual(ctx, "true", func(context.Context) error { return nil }); err != nil {
			return err
		}
	}
	if err := h.dual.awaitSnapshots(ctx); err != nil {
		return err
	}
	if err := h.readNotice(ctx); err != nil {
		return err
	}
	return h.try(ctx, &h.Swapped, func(ctx context.Context, a *attempt) error {
		return h.script.stream.rehearse(a, func() error {
			for _, p := range h.transaction.parts[:h.state.Slow] {
				if p.Kind() == syntax.Setting { // this session has had them, and the stream's has not
					a.record(p.SQL)
				}
			}
			if err := h.lock(ctx, a); err != nil {
				return err
			}
			return h.exchange(ctx, a)
		})
	})
}

func (h *shadow) enterDual(ctx context.Context) error {
	if err := h.dual.checkNoWriters(ctx); err != nil {
		return err
	}
	if h.dual.outlasted {
		if err := h.checkWayClear(ctx); err != nil {
			return err
		}
	}
	if err := h.dual.connect(ctx); err != nil {
		return err
	}
	err := h.beginDual(ctx, h.dual.condition(), h.dual.begin)
	if err != nil {
		h.dual.end()
	}
	return err
}

// checkWayClear fails with migrate.ErrBlocked while what outlasted the last dual phase would block another.
func (h *shadow) checkWayClear(ctx context.Context) error {
	if err := h.dual.awaitSnapshots(ctx); err != nil {
		return err
	}
	err := h.script.try(ctx, h.conn, h.job.Options, "", func(a *attempt) error {
		if err := h.lock(ctx, a); err != nil {
			return err
		}
		return errUndone
	})
	if !errors.Is(err, errUndone) {
		return err
	}
	h.dual.outlasted = false
	return nil
}

// beginDual empties the log, and has the trigger write the shadow while a condition holds. It calls
// begin while the table has no writer.
func (h *shadow) beginDual(ctx context.Context, condition string, begin func(context.Context) error) error {
	if err := h.recheckOrphans(ctx); err != nil {
		return err
	}
	deferrable, err := postgres.Texts(ctx, h.script.pool, `SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
		WHERE condeferrable AND connamespace::regnamespace::text = ANY ($1)`, h.Schemas)
	if err != nil {
		return err
	}
	return h.try(ctx, &h.Dual, func(ctx context.Context, a *attempt) error {
		if err := a.reserve(ctx, h.table(), h.shadow(), h.log()); err != nil {
			return err
		}
		if err := a.run(ctx, "LOCK TABLE "+h.table()+" IN SHARE ROW EXCLUSIVE MODE"); err != nil {
			return err
		}
		if err := h.checkBacklog(ctx, a); err != nil {
			return err
		}
		if err := h.drain(ctx, a); err != nil {
			return err
		}
		if err := a.run(ctx, h.dualFunction(condition, deferrable)); err != nil {
			return err
		}
		return begin(ctx)
	})
}

// resumeLogging ends the dual phase of an earlier process. Its lock waits for the writers of that time.
func (h *shadow) resumeLogging(ctx context.Context) error {
	if !h.Dual {
		return nil
	}
	h.Dual = false
	return h.script.briefly(ctx, h.conn, h.job, func(a *attempt) error {
		if err := a.reserve(ctx, h.table()); err != nil {
			return err
		}
		if err := a.run(ctx, "LOCK TABLE "+h.table()+" IN SHARE ROW EXCLUSIVE MODE", h.loggingFunction(), asConnected); err != nil {
			return err
		}
		return h.state.save(ctx, a, h.job)
	})
}

// checkBacklog has a batch that has just committed replayed without the lock first.
func (h *shadow) checkBacklog(ctx context.Context, a *attempt) error {
	many, err := postgres.Holds(ctx, a, fmt.Sprintf("SELECT true FROM %s OFFSET %d LIMIT 1", h.log(), mostUnderLock))
	if err == nil && many {
		return errBacklog
	}
	return err
}

func (h *shadow) recheckOrphans(ctx context.Context) error {
	if len(h.Orphans) == 0 {
		return nil
	}
	return pgx.BeginTxFunc(ctx, h.conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if err := h.drain(ctx, tx); err != nil {
			return err
		}
		return h.findOrphans(ctx, tx)
	})
}

// try makes one attempt, which sets a flag in the journal if it commits.
func (h *shadow) try(ctx context.Context, flag *bool, do func(context.Context, *attempt) error) error {
	was := *flag
	err := h.script.try(ctx, h.conn, h.job.Options, "", func(a *attempt) error {
		if err := do(ctx, a); err != nil {
			return err
		}
		return h.record(ctx, a, flag)
	})
	*flag = was || err == nil
	return err
}

// drain replays the log in the script's own session.
func (h *shadow) drain(ctx context.Context, a postgres.Querier) error {
	if err := postgres.ExecAll(ctx, a, "SET LOCAL row_security = off"); err != nil {
		return err
	}
	return h.replay(ctx, a)
}
