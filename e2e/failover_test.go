package e2e

import (
	"os"
	"strings"

	"instep/internal/testdb"
)

// failover is what a scenario has of which there are two.
type failover struct {
	standby  *testdb.Postgres
	balancer *testdb.Proxy
	holder   *process
}

func (s *pipelineScenario) startStandby(settings []string) (err error) {
	s.failover.standby, err = s.postgres.StartStandby(s.ctx, settings...)
	if err == nil {
		s.cleanup = append(s.cleanup, s.failover.standby.Close)
	}
	return err
}

// untilOnStandby has the source log its running transactions, without which no slot advances.
func (s *pipelineScenario) untilOnStandby(args []string) error {
	return s.withOutput(eventually(args[0], func() (done bool, err error) {
		if _, err := s.db.ExecContext(s.ctx, "SELECT pg_log_standby_snapshot()"); err != nil {
			return false, err
		}
		err = s.failover.standby.DB.QueryRowContext(s.ctx, s.statements(args[0])).Scan(&done)
		return done, err
	}))
}

func (s *pipelineScenario) balance() (err error) {
	s.failover.balancer, err = testdb.StartProxy(s.ctx, s.clickhouse.Addr, nil)
	if err != nil {
		return err
	}
	s.cleanup = append(s.cleanup, s.failover.balancer.Close)
	balanced := strings.ReplaceAll(s.ts.ReadFile("p.yaml"), s.clickhouse.Addr, s.failover.balancer.Addr)
	return os.WriteFile(s.ts.MkAbs("p.yaml"), []byte(balanced), 0o600)
}

func (s *pipelineScenario) rebalance() error {
	other, err := testdb.StartClickHouse(s.ctx)
	if err != nil {
		return err
	}
	s.cleanup = append(s.cleanup, other.Close)
	s.failover.balancer.Redirect(other.Addr)
	return nil
}

func (s *pipelineScenario) startSecond(args []string) error {
	s.failover.holder = s.background
	return s.startInBackground(args)
}
