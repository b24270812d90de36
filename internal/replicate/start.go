package replicate

import (
	"context"

	"instep/internal/replicate/contract"

	"instep/internal/change"
)

// start claims the copy, opens the stream at its checkpoint, and brings its tables in line with the
// pipeline's settings.
func (f *follower) start(ctx context.Context) error {
	if err := f.source.Lock(ctx); err != nil {
		return err
	}
	f.locked = true
	stored, err := f.claim(ctx)
	if err != nil {
		return err
	}
	if err := f.checkPatterns(ctx, stored); err != nil {
		return err
	}
	requests, err := f.sink.Requests(ctx)
	if err != nil {
		return err
	}
	var start Start
	f.stream, start, err = f.source.Follow(ctx, f.resumption(stored, stored.Position))
	if is[Rewind](err) && len(requests) > 0 {
		f.acceptRewind(stored, requests)
		f.stream, start, err = f.source.Follow(ctx, f.resumption(stored, nil))
		f.notify("the source was rewound; each table keeps its rows until it is resynced")
		start.Gap = "the source was rewound"
	} else if start.Gap != "" {
		f.notify(start.Gap + "; every table will be loaded again")
	}
	if err != nil {
		return err
	}
	position := f.stream.Position()
	f.order, f.tx = position.Order, change.Tx{Order: position.Order, Time: position.Time}
	f.announce(stored, start)
	for _, d := range start.Tables {
		f.ahead[d.Table.ID] = d.Table
	}
	f.catalogOriginals = originalsIn(start.Tables, f.copy.Mask.Exclude)
	f.dropped.adopt(stored.dropped, f.copy.Mask.Exclude)
	for _, t := range stored.tables {
		if err := f.adopt(t, start); err != nil {
			return err
		}
	}
	if err := f.resync(requests); err != nil {
		return err
	}
	return f.commit()
}

func (f *follower) resumption(stored *state, at *change.Position) Resume {
	resume := Resume{Position: at, Tell: f.notify}
	if at != nil {
		resume.Written = stored.frontier.beyond(stored.checkpoint)
	}
	for _, t := range stored.tables {
		if !t.orphaned() {
			resume.Tables = append(resume.Tables, t.Source)
		}
	}
	return resume
}

func (f *follower) claim(ctx context.Context) (*state, error) {
	stored, err := readState(ctx, f.sink)
	if err != nil {
		return nil, err
	}
	if stored.Format != 0 && stored.History != contract.IsLog(f.sink) {
		return nil, Fatalf("its mode cannot be changed\n  set the mode back, or make a copy with another name in another database")
	}
	epoch, records, err := f.sink.Claim(ctx)
	if err != nil {
		return nil, err
	}
	stored, err = decodeState(records)
	if err != nil {
		return nil, err
	}
	f.epoch = epoch
	f.checkpoint = stored.checkpoint
	f.legacies = stored.legacies
	f.frontier = stored.frontier
	f.checkpoint.Format, f.checkpoint.History = stateFormat, contract.IsLog(f.sink)
	return stored, nil
}

func (f *follower) announce(stored *state, start Start) {
	for _, notice := range append(f.copy.unmatched(start.Tables, stored), "following from "+f.stream.Position().Text) {
		f.notify(notice)
	}
}

func (f *follower) notify(notice string) {
	f.copy.tell(f.options, Event{Phase: Starting, Message: notice})
}
