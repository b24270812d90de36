package e2e

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// judge ends a history.
func (c *chaos) judge([]string) error {
	if err := c.app.close(); err != nil {
		return err
	}
	c.endRun()
	if err := c.checkReports(); err != nil {
		return err
	}
	if err := c.sameSubscriber(); err != nil {
		return err
	}
	if err := c.exits("0", "detach", "p.yaml"); err != nil {
		return err
	}
	plain, err := newRoute(c.ctx, itinerary{from: c.from, pool: c.pool})
	if err != nil {
		return err
	}
	defer c.discard(plain)
	if err := c.replayDiary(plain); err != nil {
		return err
	}
	got, err := c.describe(c.route)
	if err != nil {
		return err
	}
	want, err := c.describe(plain)
	if err != nil {
		return err
	}
	if err := compareDumps("the source", got, "the twin", want); err != nil {
		return err
	}
	return c.leftBehind()
}

// checkReports fails if a run has given up on a table, or has loaded all anew without cause. Either would hide a fault by repairing it.
func (c *chaos) checkReports() error {
	for _, run := range c.runs {
		for line := range strings.Lines(run.stdout.String()) {
			if strings.Contains(line, `"phase":"failed"`) && strings.Contains(line, `"table":`) || strings.Contains(line, "every table will be loaded again") && !c.restored {
				return errors.New("a run reported: " + line)
			}
		}
	}
	return nil
}

// replayDiary makes the twin. A statement that apply ran goes where the writers first saw its effect,
// so a writer that saw a definition which the plain statements never give is a failure too.
func (c *chaos) replayDiary(plain *route) error {
	rows, err := queryTexts(c.ctx, c.db, "SELECT serial FROM "+c.app.ledger)
	if err != nil {
		return err
	}
	conn, err := plain.db.Conn(c.ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	r, committed := &replay{route: plain, conn: conn, columns: map[string]string{}}, slices.Concat(rows...)
	for _, e := range c.app.diary {
		switch {
		case e.saw == nil:
			err = r.history(e)
		case slices.Contains(committed, fmt.Sprint(e.serial)):
			err = r.transaction(e)
		case e.acknowledged:
			err = fmt.Errorf("an acknowledged transaction is lost: %.600s", e.statements)
		}
		if err != nil {
			return err
		}
	}
	return r.history(&entry{})
}

type replay struct {
	*route
	conn    *sql.Conn
	pending []string
	columns map[string]string // of the tables that have been looked at since the last DDL
}

func (r *replay) run(statements ...string) error {
	for _, statement := range statements {
		if _, err := r.conn.ExecContext(r.ctx, statement); err != nil {
			return fmt.Errorf("the twin: %w in: %.900s", err, statement)
		}
	}
	return nil
}

func (r *replay) history(e *entry) error {
	clear(r.columns)
	err := r.run(r.pending...)
	r.pending = nil
	if e.online {
		r.pending = e.statements
		return err
	}
	if err != nil {
		return err
	}
	return r.run(e.statements...)
}

func (r *replay) transaction(e *entry) error {
	for table, saw := range e.saw {
		for r.columnsNow(table) != saw {
			if len(r.pending) == 0 {
				return fmt.Errorf("a writer saw %s as\n%s, and the twin has\n%s", table, saw, r.columns[table])
			}
			if err := r.run(r.pending[0]); err != nil {
				return err
			}
			r.pending = r.pending[1:]
			clear(r.columns)
		}
	}
	return r.run("BEGIN; " + strings.Join(e.statements, "; ") + "; COMMIT")
}

func (r *replay) columnsNow(table string) string {
	if _, known := r.columns[table]; !known {
		columns, _ := r.columnsOf(r.conn, table) // a pending statement may have yet to make it
		r.columns[table] = fmt.Sprint(columns)
	}
	return r.columns[table]
}

// describe prints a database's definitions with the server's own tool, and then its rows.
func (c *chaos) describe(r *route) (text string, err error) {
	if r.postgres != nil {
		var lines []string
		lines, err = dump(c.ctx, r.postgres, "--schema-only", "--no-publications", r.name)
		text = strings.Join(lines, "")
	} else {
		args := []string{"--compact", "--no-data", "--no-tablespaces", "--skip-lock-tables", r.name}
		if !r.mysql.MariaDB {
			args = append(args, "--set-gtid-purged=OFF")
		}
		text, err = r.mysql.Client(c.ctx, "mysqldump", nil, args...)
	}
	if err != nil {
		return "", err
	}
	tables, err := r.origin.tables()
	var lines []string
	for _, t := range tables {
		rows, err := r.origin.rows(t)
		if err != nil {
			return "", err
		}
		for _, row := range rows {
			lines = append(lines, fmt.Sprintf("%s.%s %q\n", t.schema, t.name, row))
		}
	}
	slices.Sort(lines)
	return strings.ReplaceAll(text, r.name, "@DB@") + strings.Join(lines, ""), err
}

// leftBehind looks for what an apply has made outside the database, and not removed.
func (c *chaos) leftBehind() error {
	if c.mysql == nil {
		return nil
	}
	left, err := queryTexts(c.ctx, c.db, `SELECT schema_name FROM information_schema.schemata WHERE schema_name LIKE 'instep\_%'
		UNION SELECT table_name FROM information_schema.tables WHERE table_schema = 'instep' AND table_name NOT LIKE 'apply\_%'`)
	if len(left) > 0 {
		return fmt.Errorf("left behind: %v", left)
	}
	return err
}

// sameSubscriber compares definitions and rows, once a new row of the source has reached it.
func (c *chaos) sameSubscriber() error {
	if c.subscriber == nil {
		return nil
	}
	if err := c.plainly("INSERT INTO shop.ledger VALUES (-1)"); err != nil {
		return err
	}
	if err := eventually("the subscriber", func() (arrived bool, err error) {
		err = c.subscriber.QueryRowContext(c.ctx, "SELECT EXISTS (SELECT FROM shop.ledger WHERE serial = -1)").Scan(&arrived)
		return arrived, err
	}); err != nil {
		return fmt.Errorf("%w:\n%s", err, c.copyServer.Errors())
	}
	want, err := dump(c.ctx, c.postgres, "--schema=shop", "--no-publications", c.name)
	if err != nil {
		return err
	}
	got, err := dump(c.ctx, c.copyServer, "--schema=shop", "--no-publications", c.name+"_subscriber")
	if err != nil {
		return err
	}
	return sameLines("the subscriber", got, "the source", want)
}
