package main

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"
)

type options struct {
	parts           []string
	rounds          int
	changes         int
	rows            int
	rate            int
	duration        time.Duration
	transactionRows int
}

func parseOptions() (o options, err error) {
	names := flag.String("parts", "backlog,load,lag,transaction,subscription,mysql", "the parts to run, separated by commas")
	flag.IntVar(&o.rounds, "rounds", 3, "how often each part runs; the median is reported")
	flag.IntVar(&o.changes, "changes", 1_000_000, "backlog, subscription, mysql: changes to drain")
	flag.IntVar(&o.rows, "rows", 1_000_000, "load: rows in the table")
	flag.IntVar(&o.rate, "rate", 5000, "lag: changes a second")
	flag.DurationVar(&o.duration, "duration", 20*time.Second, "lag: how long the writer runs")
	flag.IntVar(&o.transactionRows, "transaction-rows", 10_000_000, "transaction: rows that it inserts")
	flag.Parse()
	o.parts = strings.Split(*names, ",")
	for _, name := range o.parts {
		if parts[name] == nil {
			return o, fmt.Errorf("-parts: there is no part %q; choose from %s", name, flag.Lookup("parts").DefValue)
		}
	}
	switch {
	case min(o.rounds, o.rows, o.rate, o.transactionRows) < 1:
		return o, errors.New("-rounds, -rows, -rate and -transaction-rows must be above 0")
	case o.changes < changesPerTransaction || o.lagTransactions() < 1:
		return o, fmt.Errorf("-changes, and -rate times -duration, must be at least one transaction's %d changes", changesPerTransaction)
	}
	return o, nil
}

func (o options) lagTransactions() int {
	return int(float64(o.rate) * o.duration.Seconds() / changesPerTransaction)
}
