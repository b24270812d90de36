package alter

import (
	"context"
	"iter"
	"strconv"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql"
)

// A crew's keys are those of its first table, then those of the second with the prefix #1#, and so
// on. A bare prefix stands between two tables.

func placed(i int, key rebuild.Key) rebuild.Key {
	if i == 0 {
		return key
	}
	return rebuild.Key("#"+strconv.Itoa(i)+"#") + key
}

// place returns a key's member, and its key there.
func place(key rebuild.Key) (int, rebuild.Key) {
	rest, prefixed := strings.CutPrefix(string(key), "#")
	if !prefixed {
		return 0, key
	}
	number, own, _ := strings.Cut(rest, "#")
	i, _ := strconv.Atoi(number) // placed has written it
	return i, rebuild.Key(own)
}

// sessions are those of a crew's members, on one connection. They implement keyreplay.Session.
type sessions []*session

// Session implements keyreplay.Shadow.
func (c *crew) Session(ctx context.Context) (keyreplay.Session, error) { return c.openSessions(ctx) }

func (c *crew) openSessions(ctx context.Context) (sessions, error) {
	conn, err := c.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	ss, err := c.sessionsOn(ctx, conn)
	if err != nil {
		conn.Close()
	}
	return ss, err
}

func (c *crew) sessionsOn(ctx context.Context, conn *mysql.Conn) (ss sessions, err error) {
	shared := &line{conn: conn}
	for _, h := range c.members {
		ss = append(ss, &session{shadow: h, line: shared})
	}
	if err := shared.prepare(ctx); err != nil {
		return nil, err
	}
	return ss, ss[0].enter(ctx)
}

func (ss sessions) Close() { ss[0].conn.Close() }

// across visits the members that have a part of the range.
func (ss sessions) across(ctx context.Context, r rebuild.Range, do func(*session, rebuild.Range) error) error {
	first, after := place(r.After)
	last, through := place(r.Through)
	if r.Through == "" {
		last = len(ss) - 1
	} else if through == "" {
		last--
	}
	for i := first; i <= last; i++ {
		var own rebuild.Range
		if i == first {
			own.After = after
		}
		if i == last {
			own.Through = through
		}
		if err := ss[i].enter(ctx); err != nil {
			return err
		}
		if err := do(ss[i], own); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) placed(keys []rebuild.Key) []rebuild.Key {
	for i, key := range keys {
		keys[i] = placed(s.position(), key)
	}
	return keys
}

// own returns those of a crew's keys that are the member's.
func (s *session) own(keys []rebuild.Key) (own []rebuild.Key) {
	for _, key := range keys {
		if i, key := place(key); i == s.position() {
			own = append(own, key)
		}
	}
	return own
}

func (ss sessions) Boundary(ctx context.Context, after rebuild.Key, n int) (rebuild.Key, error) {
	i, after := place(after)
	if err := ss[i].enter(ctx); err != nil {
		return "", err
	}
	key, err := ss[i].boundary(ctx, after, n)
	switch {
	case key != "":
		return placed(i, key), err
	case i+1 < len(ss):
		return placed(i+1, ""), err
	}
	return "", err
}

// walk does counted work on a range, and gathers the keys that it gives.
func (ss sessions) walk(ctx context.Context, r rebuild.Range, work func(*session, context.Context, rebuild.Range) (int64, []rebuild.Key, error)) (rows int64, keys []rebuild.Key, err error) {
	err = ss.across(ctx, r, func(s *session, r rebuild.Range) error {
		n, own, err := work(s, ctx, r)
		rows, keys = rows+n, append(keys, s.placed(own)...)
		return err
	})
	return rows, keys, err
}

func (ss sessions) Copy(ctx context.Context, r rebuild.Range) (int64, []rebuild.Key, error) {
	return ss.walk(ctx, r, (*session).copy)
}

func (ss sessions) Compare(ctx context.Context, r rebuild.Range) (int64, []rebuild.Key, error) {
	return ss.walk(ctx, r, (*session).compareRange)
}

// visit does work on each member's keys, and gathers the keys that it gives.
func (ss sessions) visit(ctx context.Context, keys []rebuild.Key, r rebuild.Range, work func(*session, []rebuild.Key, rebuild.Range) ([]rebuild.Key, error)) ([]rebuild.Key, error) {
	_, found, err := ss.walk(ctx, r, func(s *session, _ context.Context, r rebuild.Range) (_ int64, found []rebuild.Key, err error) {
		if own := s.own(keys); own != nil {
			found, err = work(s, own, r)
		}
		return 0, found, err
	})
	return found, err
}

func (ss sessions) Replay(ctx context.Context, keys []rebuild.Key, r rebuild.Range) ([]rebuild.Key, error) {
	return ss.visit(ctx, keys, r, func(s *session, own []rebuild.Key, r rebuild.Range) ([]rebuild.Key, error) {
		return s.replay(ctx, own, r)
	})
}

func (ss sessions) Recompare(ctx context.Context, keys []rebuild.Key) ([]rebuild.Key, error) {
	return ss.visit(ctx, keys, rebuild.Range{}, func(s *session, own []rebuild.Key, _ rebuild.Range) ([]rebuild.Key, error) {
		return s.recompare(ctx, own)
	})
}

func (ss sessions) Collect(ctx context.Context, thorough bool) (all keyreplay.Changes, err error) {
	if ss[0].lapsed {
		return all, ss[0].tooSlow()
	}
	if err := ss[0].checkReplication(ctx); err != nil {
		return all, err
	}
	traces := map[*session]iter.Seq2[[]rebuild.Key, error]{}
	for _, s := range ss {
		if err := s.keepDeadline(ctx); err != nil {
			return all, err
		}
		d, more, err := s.capture.collect(ctx, s, thorough)
		if err != nil {
			return all, err
		}
		all.More = all.More || more
		if d.doubt != "" {
			all.Doubt = d.doubt
		}
		if d.bytes > 0 || d.sweep {
			traces[s] = s.trace(ctx, d)
		}
	}
	if len(traces) > 0 {
		all.Keys = func(yield func([]rebuild.Key, error) bool) {
			for s, trace := range traces {
				if err := s.enter(ctx); err != nil {
					yield(nil, err)
					return
				}
				for keys, err := range trace {
					if err == nil { // the replay of a batch turns the connection to other members
						if !yield(s.placed(keys), nil) {
							return
						}
						err = s.enter(ctx)
					}
					if err != nil {
						yield(nil, err)
						return
					}
				}
			}
		}
	}
	return all, nil
}
