package cli

import (
	"context"
	"fmt"

	"instep/internal/clickhouse"
	chsink "instep/internal/clickhouse/sink"
	"instep/internal/config"
)

// sinkOf chooses the engine that stores a copy.
func (a *app) sinkOf(file *config.Pipeline, c config.Copy) (func(context.Context) (sinkEngine, error), error) {
	if c.Target.Scheme != "clickhouse" {
		return nil, fmt.Errorf("a %s:// copy is not supported; this instep copies to clickhouse://", c.Target.Scheme)
	}
	address, err := clickhouse.ParseAddress(c.Target.Address)
	return func(ctx context.Context) (sinkEngine, error) {
		return chsink.Open(ctx, chsink.Config{
			Address: address, Owner: file.Name + "/" + c.Name, Log: c.Mode == config.ModeLog, PartitionBy: c.PartitionBy, Trace: a.trace(),
		})
	}, err
}
