package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	driver "github.com/go-sql-driver/mysql"
)

// likePrepared sends a file's statements through exec and to the twin, by the binary protocol. The answers and the
// databases must be the same. A line is "CONNECTION | STATEMENT | PARAMETER...". The child only shows its address.
func (s *scenario) likePrepared(args []string) error {
	p, err := s.start(s.ts.MkAbs("."), s.execCommand(args[1:], "sh", "-c", `echo "$DATABASE_URL" && exec sleep 3600`)...)
	if err != nil {
		return err
	}
	if err := p.await(regexp.MustCompile(`\n`)); err != nil {
		return err
	}
	got, failure := runPrepared(s.ctx, strings.TrimSpace(p.stdout.String()), s.ts.ReadFile(args[0]))
	if err := p.signal("TERM"); err != nil {
		return err
	}
	if err := errors.Join(failure, s.expect(p, "143")); err != nil {
		return err
	}
	fmt.Fprint(s.ts.Stdout(), got)
	want, err := runPrepared(s.ctx, s.server.URL(twin), s.ts.ReadFile(args[0]))
	if err != nil {
		return err
	}
	if err := compareDumps("the output", got, "the twin's", strings.ReplaceAll(want, twin, source)); err != nil {
		return err
	}
	return s.sameAsTwin()
}

func runPrepared(ctx context.Context, address, script string) (string, error) {
	u, err := url.Parse(address)
	if err != nil {
		return "", err
	}
	cfg := driver.NewConfig()
	cfg.User = u.User.Username()
	cfg.Passwd, _ = u.User.Password()
	cfg.Addr = u.Host
	cfg.DBName = u.Path[1:]
	connector, err := driver.NewConnector(cfg)
	if err != nil {
		return "", err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	connections := map[string]*sql.Conn{}
	var out strings.Builder
	for line := range strings.Lines(script) {
		fields := strings.Split(strings.TrimSpace(line), " | ")
		name := fields[0]
		if connections[name] == nil {
			connections[name], err = db.Conn(ctx)
			if err != nil {
				return "", err
			}
			defer connections[name].Close()
		}
		answer, err := answerTo(ctx, connections[name], fields[1], fields[2:])
		if refusal, ok := errors.AsType[*driver.MySQLError](err); ok {
			answer = fmt.Sprintf("error %d %s", refusal.Number, refusal.SQLState)
		} else if err != nil {
			return "", fmt.Errorf("%w in: %s", err, line)
		}
		fmt.Fprintf(&out, "%s: %s\n", fields[1], answer)
	}
	return out.String(), nil
}

// answerTo prepares a statement, and returns its rows, or for a write its counts.
func answerTo(ctx context.Context, conn *sql.Conn, statement string, texts []string) (string, error) {
	verb, _, _ := strings.Cut(statement, " ")
	if verb == "BEGIN" || verb == "SAVEPOINT" || verb == "ROLLBACK" { // MySQL cannot prepare these
		_, err := conn.ExecContext(ctx, statement)
		return "", err
	}
	prepared, err := conn.PrepareContext(ctx, statement)
	if err != nil {
		return "", err
	}
	defer func() { _ = prepared.Close() }() // the next statement meets a lost connection too
	bound := boundStatement{Conn: conn, prepared: prepared}
	for _, text := range texts {
		bound.parameters = append(bound.parameters, text)
	}
	if verb != "INSERT" && verb != "UPDATE" {
		rows, err := queryTexts(ctx, bound, statement)
		return fmt.Sprint(rows), err
	}
	result, err := prepared.ExecContext(ctx, bound.parameters...)
	if err != nil {
		return "", err
	}
	count, _ := result.RowsAffected() // this driver gives no error here
	id, _ := result.LastInsertId()
	return fmt.Sprint(count, id), nil
}

// boundStatement is a queryer that knows its query already.
type boundStatement struct {
	*sql.Conn
	prepared   *sql.Stmt
	parameters []any
}

func (b boundStatement) QueryContext(ctx context.Context, _ string, _ ...any) (*sql.Rows, error) {
	return b.prepared.QueryContext(ctx, b.parameters...)
}
