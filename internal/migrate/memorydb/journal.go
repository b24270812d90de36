package memorydb

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
)

// run returns a copy of a stored run, or nil. The server must be locked.
func (s *Server) run(id string) *migrate.Run {
	run, ok := s.runs[id]
	if !ok {
		return nil
	}
	run.Alive = s.claims[id] != nil
	return &run
}

// amend changes a run, if it is there, in one commit with whatever else change does.
func (c *conn) amend(id string, change func(*migrate.Run) error) error {
	return c.write(func() error {
		run := c.server.run(id)
		if run == nil {
			return nil
		}
		if err := change(run); err != nil {
			return err
		}
		c.server.runs[id] = *run
		return nil
	})
}

func (c *conn) Run(_ context.Context, id string) (run *migrate.Run, err error) {
	err = c.read(func() { run = c.server.run(id) })
	return run, err
}

func (c *conn) Unfinished(context.Context) (runs []*migrate.Run, err error) {
	err = c.read(func() {
		for _, id := range slices.Sorted(maps.Keys(c.server.runs)) {
			if run := c.server.run(id); run.Status != migrate.Finished {
				runs = append(runs, run)
			}
		}
	})
	return runs, err
}

func (c *conn) Store(_ context.Context, run *migrate.Run) error {
	return c.write(func() error {
		stored := *run
		stored.Controls = run.ControlsOver(c.server.run(cmp.Or(run.Replaces, run.ID)))
		stored.Replaces = ""
		delete(c.server.runs, run.Replaces)
		c.server.runs[run.ID] = stored
		return nil
	})
}

func (c *conn) Forget(_ context.Context, id string) error {
	return c.write(func() error {
		delete(c.server.runs, id)
		return nil
	})
}

func (c *conn) SaveInFlight(_ context.Context, id string, state []byte) error {
	return c.amend(id, func(run *migrate.Run) error {
		run.Position.InFlight = state
		return nil
	})
}

func (c *conn) SaveProgress(_ context.Context, id string, p migrate.Progress) error {
	return c.amend(id, func(run *migrate.Run) error {
		run.Progress = p
		return nil
	})
}

func (c *conn) Controls(ctx context.Context, id string) (migrate.Controls, error) {
	run, err := c.Run(ctx, id)
	if run == nil {
		return migrate.Controls{}, err
	}
	return run.Controls, nil
}

func (c *conn) Steer(_ context.Context, id string, command migrate.Command) error {
	return c.amend(id, func(run *migrate.Run) error {
		if run.Status == migrate.Running {
			run.Controls = run.Controls.After(command)
		}
		return nil
	})
}

func (c *conn) Records(context.Context) (records []history.Record, err error) {
	err = c.read(func() { records = slices.Clone(c.server.records) })
	return records, err
}

func (c *conn) Write(_ context.Context, change history.Change) error {
	return c.write(func() error {
		for _, record := range change.Forget {
			c.server.records = slices.DeleteFunc(slices.Clone(c.server.records), func(r history.Record) bool {
				return r.Version == record.Version && r.Salt == record.Salt
			})
		}
		for _, record := range change.Remember {
			c.server.remember(record)
		}
		for _, version := range change.ToolSQL {
			if version != "" {
				c.server.enter(version)
			}
		}
		return nil
	})
}

// remember stores a record. The server must be locked.
func (s *Server) remember(record history.Record) {
	i := slices.IndexFunc(s.records, func(r history.Record) bool { return r.Version == record.Version })
	if i < 0 {
		s.records = append(s.records, record)
	} else if record.Replaces(s.records[i]) {
		s.records[i] = record
	}
}
