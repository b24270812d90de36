package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// risks say why a restore could not repeat a mutation exactly, or why it should not be stored.
func (m mutation) risks(table *object) (risks []string) {
	for i, command := range m.parsed() {
		if why := command.Unrepeatable(table.definition()); why != "" {
			risks = append(risks, fmt.Sprintf("%s, so a restore cannot repeat it exactly: %s", why, syntax.Redact(m.Commands[i])))
		}
	}
	if slices.ContainsFunc(m.Commands, syntax.MayHoldSecret) {
		risks = append(risks, "may hold a key, which a backup cannot hide")
	}
	return risks
}

// risks are those of the mutations that a frozen table's rows have yet to get.
func (o *object) risks() (risks []string) {
	for _, m := range o.Mutations {
		if slices.ContainsFunc(o.Parts, func(p *part) bool { return !p.parsed().patch && m.owedTo(p.parsed()) }) {
			risks = append(risks, m.risks(o)...)
		}
	}
	return slices.Compact(risks)
}

// outwait lets a table's mutations finish, so that it can be frozen without one that has a risk.
func (c *capturer) outwait(ctx context.Context, table *object, risk string) error {
	err := c.AwaitMutationsOf(ctx, table.name(), 0)
	if unfinished, ok := errors.AsType[clickhouse.UnfinishedError](err); ok && unfinished.Failure == "" && c.MutationWait > 0 {
		c.warnf("waiting up to %s for the mutations of %s, since one %s", c.MutationWait, table.name(), risk)
		err = c.AwaitMutationsOf(ctx, table.name(), c.MutationWait)
	}
	if is[clickhouse.UnfinishedError](err) {
		return fmt.Errorf("a pending mutation %s\n  let it finish, as system.mutations shows, or save it as it is with --save-inexact-mutations", risk)
	}
	return err
}
