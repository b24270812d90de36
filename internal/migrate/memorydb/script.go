package memorydb

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"instep/internal/migrate"
	"instep/internal/wait"
)

// command is a parsed statement.
type command struct{ verb, table, argument string }

// script implements migrate.Script.
type script struct {
	conn       *conn
	statements []migrate.Statement
	commands   []command
}

func (c *conn) Load(_ context.Context, sources []migrate.Source) (migrate.Script, error) {
	s := &script{conn: c}
	digest := sha256.New()
	for _, source := range sources {
		fmt.Fprint(digest, source.Salt)
		for number, line := range strings.Split(source.Text, "\n") {
			if line == "" {
				continue
			}
			var cmd command
			_, _ = fmt.Sscan(line, &cmd.verb, &cmd.table, &cmd.argument) // the argument may be missing
			fmt.Fprintln(digest, line)
			statement := migrate.Statement{Origin: fmt.Sprintf("%s:%d", source.Name, number+1), SQL: line, Digest: fmt.Sprintf("%x", digest.Sum(nil))}
			statement.Directives = source.Directives
			if cmd.verb == "ALTER" {
				statement.Table = cmd.table
			}
			s.statements = append(s.statements, statement)
			s.commands = append(s.commands, cmd)
		}
		if n := len(s.statements); n > 0 {
			s.statements[n-1].EndsSource = true
		}
	}
	if len(s.statements) == 0 {
		return nil, migrate.ErrEmpty
	}
	return s, nil
}

func (s *script) Statements() []migrate.Statement { return s.statements }

func (s *script) Plan(_ context.Context, run *migrate.Run, _ migrate.Options) (steps []migrate.Step, err error) {
	for _, statement := range s.statements[run.Position.Done:] {
		steps = append(steps, migrate.Step{Origin: statement.Origin, SQL: statement.SQL, Method: migrate.AsWritten})
	}
	return steps, nil
}

func (s *script) Effect(i int) migrate.Effect {
	switch cmd := s.commands[i]; cmd.verb {
	case "CREATE":
		return migrate.Effect{Defines: true, Adds: []string{cmd.table}}
	case "DROP":
		return migrate.Effect{Defines: true, Drops: []string{cmd.table}}
	case "ALTER":
		return migrate.Effect{Defines: true}
	}
	return migrate.Effect{Unseen: true}
}

func (s *script) Marks(_ context.Context, n int) (migrate.Marks, error) {
	marks := migrate.Marks{}
	err := s.conn.read(func() {
		for _, cmd := range s.commands[:n] {
			if mark, ok := s.conn.server.tables[cmd.table]; ok {
				marks[cmd.table] = mark
			}
		}
	})
	return marks, err
}

func (s *script) Execute(ctx context.Context, job *migrate.Job) error {
	server := s.conn.server
	cmd := s.commands[job.Run.Position.Done]
	closing, err := job.ClosingSQL(job.Run.Position.Done + 1)
	if err != nil {
		return err
	}
	commit := func() error {
		return s.conn.amend(job.Run.ID, func(run *migrate.Run) error {
			if err := s.commit(run); err != nil {
				return err
			}
			return server.close(closing)
		})
	}
	if cmd.verb == "UPDATE" {
		return server.Update(ctx, job, Transactions{Digest: s.statements[job.Run.Position.Done].Digest, script: s, runID: job.Run.ID})
	}
	if cmd.verb != "ALTER" {
		return commit()
	}
	if err := job.SaveInFlight(ctx, []byte(cmd.table)); err != nil {
		return err
	}
	err = s.conn.write(func() error {
		server.shadows[cmd.table] = true
		return nil
	})
	if err != nil {
		return err
	}
	if server.Rebuild != nil {
		return server.Rebuild(ctx, job, commit)
	}
	if err := job.AwaitCutover(ctx, wait.Sleep); err != nil {
		return err
	}
	return commit()
}

// commit carries out the run's next statement, and counts it as done. The server must be locked.
func (s *script) commit(run *migrate.Run) error {
	server := s.conn.server
	statement := s.statements[run.Position.Done]
	cmd := s.commands[run.Position.Done]
	mark, exists := server.tables[cmd.table]
	if exists == (cmd.verb == "CREATE") || cmd.argument == "badly" {
		return fmt.Errorf("the server refuses %s", statement.SQL)
	}
	switch cmd.verb {
	case "CREATE":
		server.tables[cmd.table] = migrate.Mark{Born: strconv.Itoa(len(server.executed))}
	case "DROP":
		delete(server.tables, cmd.table)
	case "ALTER":
		server.tables[cmd.table] = migrate.Mark{Born: mark.Born, Shape: cmd.argument}
		delete(server.shadows, cmd.table)
		run.Controls.Hold = run.Controls.Hold.AfterChange()
	}
	server.executed = append(server.executed, statement.SQL)
	run.Position = migrate.Position{Done: run.Position.Done + 1, Digest: statement.Digest, Changed: true}
	return nil
}

// Transactions commits the work of an UPDATE.
type Transactions struct {
	// Digest is the statement's.
	Digest string

	script *script
	runID  string
}

// Commit makes a change, and stores what it returns as the state in flight. Nil counts the statement as done.
func (t Transactions) Commit(change func() (inFlight []byte)) error {
	return t.script.conn.amend(t.runID, func(run *migrate.Run) error {
		run.Position.InFlight = change()
		if run.Position.InFlight == nil {
			return t.script.commit(run)
		}
		return nil
	})
}
