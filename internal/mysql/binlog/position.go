// Package binlog reads a MySQL or MariaDB server's binary log as a replica would.
//
// [Listen] passes on events unparsed, for a reader that decodes rows itself, as a copy's source does.
// [Read] parses them, for a rebuild's capture. Both skip unparsed the rows of tables that are not wanted.
package binlog

import (
	"context"
	"strconv"
	"strings"

	"instep/internal/mysql"
)

// Position is a point in one server's binary log.
type Position struct {
	File   string `json:"file"`
	Offset uint64 `json:"offset"`
}

// Before reports whether p comes before other.
func (p Position) Before(other Position) bool {
	if p.File == other.File {
		return p.Offset < other.Offset
	}
	return sequence(p.File) < sequence(other.File)
}

func (p Position) String() string { return p.File + ":" + strconv.FormatUint(p.Offset, 10) }

// Rank is a number that grows along one server's log.
func (p Position) Rank() uint64 { return uint64(sequence(p.File))<<38 + p.Offset }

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

// Files returns the end of each file that the server has kept, oldest first.
func Files(ctx context.Context, db *mysql.DB) ([]Position, error) {
	rows, err := db.Query(ctx, "SHOW BINARY LOGS")
	files := make([]Position, len(rows))
	for i, row := range rows {
		files[i] = Position{row.Text(0), uint64(row.Int(1))}
	}
	return files, err
}

func status(ctx context.Context, db *mysql.DB) (mysql.Row, error) {
	if db.Version < 80200 || db.IsMariaDB() {
		return mysql.QueryRow(ctx, db, "SHOW MASTER STATUS")
	}
	return mysql.QueryRow(ctx, db, "SHOW BINARY LOG STATUS")
}
