package replicate_test

import (
	"testing"
	"time"

	"instep/internal/replicate/contract"
)

// A log's readers take a name's rows for current until a Drop row ends them.
func TestFailedTableOfALogGetsItsDropRow(t *testing.T) {
	ends := map[string]statement{"drop": drop("1"), "rename": rename("1", "archive")}
	failures := map[string]struct {
		cause   statement
		refused string
	}{
		"row":    {put("1", "b", "unfit"), "Write"},
		"column": {addColumn("1", "unfit", ""), "Evolve"},
	}
	for endName, end := range ends {
		for failureName, failure := range failures {
			t.Run(endName+" after a refused "+failureName, func(t *testing.T) {
				inMemory(t, logSink, func(p *pipeline) {
					p.copyShop()
					p.whileRunning(func() {
						time.Sleep(time.Minute)
						p.refuseOnce(failure.refused)
						p.source.run(failure.cause, end)
						time.Sleep(time.Minute)
					})
					p.catchUp()
					p.expectSource()
				})
			})
		}
	}
}

// refuseOnce has the sink refuse the next call of a method, for the table alone.
func (p *pipeline) refuseOnce(refused string) {
	p.sink.mu.Lock()
	defer p.sink.mu.Unlock()
	p.sink.intercept = func(method string, step func() error) error {
		if method != refused {
			return step()
		}
		refused = ""
		return contract.Faultf("it does not fit")
	}
}
