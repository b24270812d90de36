package replicate

import (
	"context"
	"time"

	"instep/internal/check"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/preview"
	"instep/internal/replicate/state"
	"instep/internal/replicate/verify"
	"instep/internal/schema"
)

func (c *Copy) settings() preview.Settings {
	return preview.Settings{Name: c.Name, Tables: c.Tables, Mask: c.Mask, Typing: c.Typing}
}

// Preview describes the source's tables as a run would copy them, and changes nothing.
func (c *Copy) Preview(ctx context.Context) ([]preview.Table, error) {
	stored, err := c.readState(ctx)
	if err != nil {
		return nil, err
	}
	source, err := c.Source(ctx)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	tables, err := source.Tables(ctx)
	return c.settings().Preview(tables, stored), err
}

// Predict says what a run would make of a change to a table, or why it could not copy the table any
// longer. Before is nil for a new table, and after for one that is dropped.
func (c *Copy) Predict(before, after *schema.Table, evidence schema.Evidence, problem string) (_ schema.Meaning, failure string) {
	return c.settings().Predict(before, after, evidence, problem)
}

// CheckTypes warns of the tables that keep their earlier types, and of those that a NULL array would stop.
func (c *Copy) CheckTypes(ctx context.Context) ([]check.Finding, error) {
	tables, err := c.Preview(ctx)
	if err != nil {
		return nil, err
	}
	return c.settings().CheckTypes(tables), nil
}

// CheckNames reports what a run would make of the patterns.
func (c *Copy) CheckNames(ctx context.Context) ([]check.Finding, error) {
	source, err := c.Source(ctx)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	tables, err := source.Tables(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := c.readState(ctx)
	if err != nil {
		stored = &state.State{} // the sink's own check reports that
	}
	return c.settings().CheckNames(ctx, source, tables, stored)
}

// Verify compares every table of the copy with the source. The timeout bounds each wait for the copy.
func (c *Copy) Verify(ctx context.Context, timeout time.Duration, report func(verify.Verdict)) error {
	return c.connected(ctx, func(source contract.Source, sink contract.Sink) error {
		return verify.Run(ctx, source, sink, timeout, func(v verify.Verdict) {
			v.Copy = c.Name
			report(v)
		})
	})
}
