package sink_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/sink"
	"instep/internal/replicate/sinktest"
	"instep/internal/testdb"
)

var server *testdb.ClickHouse

// connectVariable has the test binary connect to a URL and exit.
const connectVariable = "INSTEP_TEST_CONNECT"

func TestMain(m *testing.M) {
	var err error
	if url := os.Getenv(connectVariable); url != "" {
		err = connect(url)
	} else {
		err = runWithServer(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithServer(m *testing.M) (err error) {
	server, err = testdb.StartClickHouse(context.Background())
	if err != nil {
		return err
	}
	defer server.Close()
	m.Run()
	return nil
}

func connect(url string) error {
	address, err := clickhouse.ParseAddress(url)
	if err != nil {
		return err
	}
	s, err := sink.Open(context.Background(), sink.Config{Address: address})
	if err == nil {
		s.Close()
	}
	return err
}

// inBothModes runs a test for a mirror and for a log.
func inBothModes(t *testing.T, test func(t *testing.T, log bool)) {
	t.Parallel()
	for mode, log := range map[string]bool{"mirror": false, "log": true} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			test(t, log)
		})
	}
}

func TestContract(t *testing.T) {
	inBothModes(t, func(t *testing.T, log bool) {
		sinktest.Run(t, func(t *testing.T) sinktest.Copy { return newCopy(t, log) })
	})
}
