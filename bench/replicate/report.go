package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"instep/bench/harness"
)

// report prints each time as its median over the rounds, and memory, the longest lag and the
// writer's rate as their worst.
type report struct {
	races []race
	lags  []lagResult
}

// race is the same work done by instep and by a peer.
type race struct {
	title, peer string
	rounds      []raceRound
}

type raceRound struct {
	instep, peer harness.Usage
	// fixed is instep with nothing to copy: caught up already, or loading an empty table.
	fixed harness.Usage
}

func (r *race) add(round raceRound) {
	progress("%s: instep %.2f s, %s %.2f s", r.title, round.instep.Took.Seconds(), r.peer, round.peer.Took.Seconds())
	r.rounds = append(r.rounds, round)
}

type lagResult struct {
	title  string
	rounds []lagRound
}

type lagRound struct {
	lags   []time.Duration // sorted
	rate   float64         // changes a second
	instep harness.Usage
}

func (l *lagResult) add(round lagRound) {
	progress("%s: p99 %d ms", l.title, round.percentile(99).Milliseconds())
	l.rounds = append(l.rounds, round)
}

// percentile is by nearest rank.
func (r lagRound) percentile(p int) time.Duration { return r.lags[(len(r.lags)*p+99)/100-1] }

func median[Round any](rounds []Round, of func(Round) time.Duration) time.Duration {
	return of(harness.Median(rounds, of))
}

func (r *report) print(w io.Writer) {
	if len(r.races) > 0 {
		fmt.Fprintln(w, "\n| Work | Peer | Peer's time | instep's time | Time against peer | instep with nothing to copy | instep's CPU | Peak memory |")
		fmt.Fprintln(w, "|---|---|--:|--:|--:|--:|--:|--:|")
	}
	for _, race := range r.races {
		race.print(w)
	}
	if len(r.lags) > 0 {
		fmt.Fprintln(w, "\n| Commit to visible | Changes/s achieved | p50 | p99 | Max | instep's CPU | Peak memory |")
		fmt.Fprintln(w, "|---|--:|--:|--:|--:|--:|--:|")
	}
	for _, lag := range r.lags {
		lag.print(w)
	}
}

func (r *race) print(w io.Writer) {
	peer := median(r.rounds, func(r raceRound) time.Duration { return r.peer.Took }).Seconds()
	took := median(r.rounds, func(r raceRound) time.Duration { return r.instep.Took }).Seconds()
	fixed := median(r.rounds, func(r raceRound) time.Duration { return r.fixed.Took }).Seconds()
	cpu := median(r.rounds, func(r raceRound) time.Duration { return r.instep.CPU }).Seconds()
	var memory harness.Bytes
	for _, round := range r.rounds {
		memory = max(memory, round.instep.Memory)
	}
	fmt.Fprintf(w, "| %s | %s | %.2f s | %.2f s | %.2fx | %.2f s | %.2f s | %s |\n", r.title, r.peer, peer, took, took/peer, fixed, cpu, memory)
}

func (l *lagResult) print(w io.Writer) {
	p50 := median(l.rounds, func(r lagRound) time.Duration { return r.percentile(50) })
	p99 := median(l.rounds, func(r lagRound) time.Duration { return r.percentile(99) })
	cpu := median(l.rounds, func(r lagRound) time.Duration { return r.instep.CPU })
	var longest time.Duration
	var memory harness.Bytes
	rate := l.rounds[0].rate
	for _, round := range l.rounds {
		longest = max(longest, slices.Max(round.lags))
		memory = max(memory, round.instep.Memory)
		rate = min(rate, round.rate)
	}
	fmt.Fprintf(w, "| %s | %.0f | %d ms | %d ms | %d ms | %.2f s | %s |\n",
		l.title, rate, p50.Milliseconds(), p99.Milliseconds(), longest.Milliseconds(), cpu.Seconds(), memory)
}
