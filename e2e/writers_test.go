package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"instep/internal/testdb"
)

// writers is an application that makes each write to the source and to the twin, in one
// transaction. Any write that the two databases answer differently is a failure.
//
// Its script has a transaction on each line, with statements separated by "; ". {a:500} draws a
// number from 1 to 500, and {a} repeats it. A line that begins with SET is run before each.
type writers struct {
	db   *sql.DB
	load *testdb.Load
}

var placeholder = regexp.MustCompile(`\{(\w+)(?::(\d+))?\}`)

func (w *world) startWriters(script string) error {
	db, err := w.server.Open("")
	if err != nil {
		return err
	}
	var settings, lines []string
	for line := range strings.Lines(script) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "SET ") {
			settings = append(settings, line)
		} else if line != "" {
			lines = append(lines, line)
		}
	}
	w.raced, w.writers = true, &writers{db: db}
	w.writers.load = testdb.StartLoad(w.ctx, db, 3, sampled(80, 240), func(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
		if len(settings) > 0 {
			if _, err := conn.ExecContext(ctx, "COMMIT; "+strings.Join(settings, "; ")+"; BEGIN"); err != nil {
				return err
			}
		}
		for statement := range strings.SplitSeq(fill(lines[random.IntN(len(lines))], random), "; ") {
			if err := writeBoth(ctx, conn, statement); err != nil {
				return err
			}
		}
		return nil
	})
	return w.writers.awaitMore()
}

func fill(line string, random *rand.Rand) string {
	drawn := map[string]string{}
	return placeholder.ReplaceAllStringFunc(line, func(match string) string {
		parts := placeholder.FindStringSubmatch(match)
		if limit, err := strconv.Atoi(parts[2]); err == nil {
			drawn[parts[1]] = strconv.Itoa(1 + random.IntN(limit))
		}
		return drawn[parts[1]]
	})
}

func writeBoth(ctx context.Context, conn *sql.Conn, statement string) error {
	var answers [2]error
	for i, database := range []string{source, twin} {
		_, answers[i] = conn.ExecContext(ctx, "USE "+database+"; "+strings.ReplaceAll(statement, "@DB@", database))
		if testdb.Retryable(answers[i]) {
			return answers[i]
		}
	}
	const duplicate, hasChildren, noParent, duplicateInChild, check, mariaCheck = 1062, 1451, 1452, 1761, 3819, 4025
	switch n := testdb.ErrorNumber(answers[0]); {
	case answers[0] == nil && answers[1] == nil:
		return nil
	case n == testdb.ErrorNumber(answers[1]) && slices.Contains([]int{duplicate, hasChildren, noParent, duplicateInChild, check, mariaCheck}, n):
		return nil
	}
	return fmt.Errorf("%s: the source answered %q and the twin %q", statement, fmt.Sprint(answers[0]), fmt.Sprint(answers[1]))
}

// awaitMore waits for further commits, so that what came before was surely followed by writes.
func (a *writers) awaitMore() error {
	enough := a.load.Stats().Commits + sampled(10, 25)
	return eventually("the writers to commit", func() (bool, error) {
		stats := a.load.Stats()
		return stats.Commits >= enough, stats.Err
	})
}

func (a *writers) abandon() error {
	stats := a.load.Stop()
	closeErr := a.db.Close()
	return errors.Join(stats.Err, closeErr)
}

func (w *world) stopWriters() error {
	a := w.writers
	w.writers = nil
	if err := a.awaitMore(); err != nil {
		_ = a.abandon()
		return err
	}
	return a.abandon()
}
