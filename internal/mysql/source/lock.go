package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/replicate/contract"
)

const (
	// lockWait lets the session of a process that has just been killed come to its end.
	lockWait = 2 * time.Second
	// lockIdle is how long the server keeps the lock for a process that has stopped probing.
	lockIdle = time.Minute
)

// copyLock is the named lock that makes one process the feeder of a copy.
type copyLock struct {
	db      *mysql.DB
	name    string      // as a literal
	session *mysql.Conn // holds it
}

// newCopyLock makes a name that fits MySQL's 64 characters. Such names are shared by all databases.
func newCopyLock(db *mysql.DB, pipeline, copyName string) *copyLock {
	sum := sha256.Sum256([]byte(db.Address.Schema() + "\x00" + pipeline + "\x00" + copyName))
	return &copyLock{db: db, name: syntax.Literal(fmt.Sprintf("instep.copy.%.42s.%x", pipeline+"."+copyName, sum[:4]))}
}

func (l *copyLock) acquire(ctx context.Context) (err error) {
	l.session, err = l.db.Conn(ctx)
	if err != nil {
		return err
	}
	row, err := mysql.QueryRow(ctx, l.session, fmt.Sprintf("SELECT GET_LOCK(%s, %.0f)", l.name, lockWait.Seconds()))
	if err != nil || row.Bool(0) {
		return err
	}
	holder, err := l.holder(ctx)
	if err != nil {
		return err
	}
	return contract.Held{Holder: cmp.Or(holder, "a process that has just ended")}
}

// expireWhenIdle has the server free the lock unless its session is used every lockIdle.
func (l *copyLock) expireWhenIdle(ctx context.Context) error {
	return mysql.Run(ctx, l.session, fmt.Sprintf("SET wait_timeout = %.0f", lockIdle.Seconds()))
}

// release does not leave it to the end of the session, which the server notices a moment later.
func (l *copyLock) release() {
	if l.session == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = l.session.Scan(ctx, "SELECT 1 FROM DUAL WHERE RELEASE_LOCK("+l.name+") = 2", nil) // it may be gone already
	l.session.Close()
}

// holder returns "" if the lock is free.
func (l *copyLock) holder(ctx context.Context) (string, error) {
	row, err := mysql.QueryRow(ctx, l.db, "SELECT IS_USED_LOCK("+l.name+")")
	if err != nil || row.IsNull(0) {
		return "", err
	}
	id := row.Int(0)
	rows, err := l.db.Query(ctx, fmt.Sprintf("SELECT user, host FROM information_schema.processlist WHERE id = %d", id))
	if len(rows) == 0 {
		return fmt.Sprintf("instep (connection %d)", id), err
	}
	return fmt.Sprintf("instep (connection %d, %s@%s)", id, rows[0].Text(0), rows[0].Text(1)), err
}
