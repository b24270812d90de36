// Package binlog reads a MySQL server's binary log as a replica would.
package binlog

import (
	"context"
	"strconv"
	"strings"

	"instep/internal/mysql"
)

// Position is a place in one server's binary log.
type Position struct {
	File   string
	Offset uint64
}

// Before reports whether p comes before other.
func (p Position) Before(other Position) bool {
	if p.File == other.File {
		return p.Offset < other.Offset
	}
	return sequence(p.File) < sequence(other.File)
}

func sequence(file string) int {
	n, _ := strconv.Atoi(file[strings.LastIndexByte(file, '.')+1:])
	return n
}

// End returns the position after the last event that the server has written.
// The transactions just before it may not be visible to readers yet.
func End(ctx context.Context, db *mysql.DB) (Position, error) {
	row, err := status(ctx, db)
	if err != nil {
		return Position{}, err
	}
	offset, err := strconv.ParseUint(row.Text(1), 10, 64)
	return Position{row.Text(0), offset}, err
}

// Filters returns the databases named by binlog-do-db and by binlog-ignore-db.
func Filters(ctx context.Context, db *mysql.DB) (only, ignored []string, err error) {
	row, err := status(ctx, db)
	if err != nil {
		return nil, nil, err
	}
	comma := func(r rune) bool { return r == ',' }
	return strings.FieldsFunc(row.Text(2), comma), strings.FieldsFunc(row.Text(3), comma), nil
}

func status(ctx context.Context, db *mysql.DB) (mysql.Row, error) {
	if db.Version < 80200 {
		return mysql.QueryRow(ctx, db, "SHOW MASTER STATUS")
	}
	return mysql.QueryRow(ctx, db, "SHOW BINARY LOG STATUS")
}
