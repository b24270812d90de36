package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
	"instep/internal/replicate"
)

const (
	// lockPatience lets the session of a process that has just been killed come to its end.
	lockPatience = 2 * time.Second
	// lockIdle is how long the server keeps the lock for a process that has stopped probing.
	lockIdle = time.Minute
)

// lockName fits MySQL's 64 characters. Such names are shared by all databases.
func (s *Source) lockName() string {
	sum := sha256.Sum256([]byte(s.Address.Schema() + "\x00" + s.Pipeline + "\x00" + s.Copy))
	return syntax.Literal(fmt.Sprintf("instep.copy.%.42s.%x", s.Pipeline+"."+s.Copy, sum[:4]))
}

// Lock implements replicate.Source.
func (s *Source) Lock(ctx context.Context) (err error) {
	s.lock, err = s.db.Conn(ctx)
	if err != nil {
		return err
	}
	row, err := mysql.QueryRow(ctx, s.lock, fmt.Sprintf("SELECT GET_LOCK(%s, %.0f)", s.lockName(), lockPatience.Seconds()))
	if err != nil || row.Bool(0) {
		return err
	}
	holder, err := s.holder(ctx)
	if err != nil {
		return err
	}
	return replicate.Held{Holder: cmp.Or(holder, "a process that has just ended")}
}

// unlock does not leave it to the end of the session, which the server notices a moment later.
func (s *Source) unlock() {
	if s.lock != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.lock.Scan(ctx, "SELECT 1 FROM DUAL WHERE RELEASE_LOCK("+s.lockName()+") = 2", nil) // it may be gone already
		s.lock.Close()
	}
}

func (s *Source) holder(ctx context.Context) (string, error) {
	row, err := mysql.QueryRow(ctx, s.db, "SELECT IS_USED_LOCK("+s.lockName()+")")
	if err != nil || row.IsNull(0) {
		return "", err
	}
	holder := fmt.Sprintf("instep (connection %d)", row.Int(0))
	rows, err := s.db.Query(ctx, fmt.Sprintf("SELECT user, host FROM information_schema.processlist WHERE id = %d", row.Int(0)))
	if len(rows) > 0 {
		holder = fmt.Sprintf("instep (connection %d, %s@%s)", row.Int(0), rows[0].Text(0), rows[0].Text(1))
	}
	return holder, err
}

// Inspect implements replicate.Source. The server keeps its log by age, and none for the copy's sake.
func (s *Source) Inspect(ctx context.Context, position *change.Position) (found replicate.Inspection, err error) {
	found.Holder, err = s.holder(ctx)
	if err != nil || position == nil {
		return found, err
	}
	at, err := decodePlace(*position)
	if err != nil {
		return found, err
	}
	now, err := s.clock(ctx, s.db)
	if err != nil {
		return found, err
	}
	files, err := binlog.Files(ctx, s.db)
	if err != nil {
		return found, err
	}
	found.Now = change.Position{Order: position.Order + 1, Time: now}
	kept := slices.IndexFunc(files, func(f binlog.Position) bool { return f.File == at.File })
	if at.Server != s.server || kept < 0 {
		_, gap, err := s.resumeAt(ctx, at)
		found.Attached = gap == "" && err == nil
		if isRewind(err) {
			err = nil
		}
		return found, err
	}
	found.Attached, found.Behind = true, -int64(at.Offset)
	for _, file := range files[kept:] {
		found.Behind += int64(file.Offset)
	}
	found.Behind = max(found.Behind, 0)
	if found.Behind == 0 {
		found.Now.Order = position.Order
	}
	return found, nil
}

// clock reads the server's time, and makes sure that it is still the same server.
func (s *Source) clock(ctx context.Context, q mysql.Querier) (time.Time, error) {
	row, err := mysql.QueryRow(ctx, q, "SELECT ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000), "+s.identity())
	if err != nil {
		return time.Time{}, err
	}
	return time.UnixMicro(row.Int(0)).UTC(), s.checkIdentity(row.Text(1))
}

// Detach has nothing to remove, but refuses while the copy is being fed, as on any source.
func (s *Source) Detach(ctx context.Context) ([]string, error) {
	if err := s.Lock(ctx); err != nil {
		return nil, err
	}
	return []string{"the server keeps nothing for a copy, so there is nothing to remove"}, nil
}
