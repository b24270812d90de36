package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"instep/bench/harness"
	"instep/internal/testdb"
)

type result struct {
	tool   string
	rate   int
	took   time.Duration
	memory harness.Bytes // the tool's peak
	load   testdb.LoadStats
}

// summary has the median time of a tool's runs under one load, and the worst of everything else.
func summary(results []result, tool string, rate int) (sum result, ok bool) {
	runs := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.tool != tool || r.rate != rate })
	if len(runs) == 0 {
		return sum, false
	}
	sum = harness.Median(runs, func(r result) time.Duration { return r.took })
	for _, r := range runs {
		sum.memory = max(sum.memory, r.memory)
		sum.load.Stall = max(sum.load.Stall, r.load.Stall)
		sum.load.Retries = max(sum.load.Retries, r.load.Retries)
	}
	return sum, true
}

func report(w io.Writer, results []result) {
	fmt.Fprintln(w, "| Load | Tool | Seconds | Time against native | Speed against pt-osc | Writers' tx/s | Longest stall | Retryable errors | Peak memory |")
	fmt.Fprintln(w, "|---|---|--:|--:|--:|--:|--:|--:|--:|")
	for i, first := range results {
		if slices.IndexFunc(results, func(r result) bool { return r.tool == first.tool && r.rate == first.rate }) < i {
			continue
		}
		r, _ := summary(results, first.tool, first.rate)
		var native, ptOSC, writers string
		if peer, ok := summary(results, "native", r.rate); ok {
			native = fmt.Sprintf("%.2fx", r.took.Seconds()/peer.took.Seconds())
		}
		if peer, ok := summary(results, "pt-osc", r.rate); ok {
			ptOSC = fmt.Sprintf("%.2fx", peer.took.Seconds()/r.took.Seconds())
		}
		load := "idle"
		writers = " | | "
		if r.rate > 0 {
			load = fmt.Sprintf("%d tx/s", r.rate)
			writers = fmt.Sprintf("%.0f | %d ms | %d", float64(r.load.Commits)/r.took.Seconds(), r.load.Stall.Milliseconds(), r.load.Retries)
		}
		fmt.Fprintf(w, "| %s | %s | %.1f | %s | %s | %s | %s |\n", load, r.tool, r.took.Seconds(), native, ptOSC, writers, r.memory)
	}
}
