package replicate

import (
	"context"
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/backfill"
	"instep/internal/replicate/cascade"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/replicate/toast"
	"instep/internal/schema"
)

// starter takes a copy whose source is locked up to its first commit.
type starter struct {
	copy     *Copy
	options  Options
	source   contract.Source
	sink     contract.Sink
	reporter progress.Reporter
	unsaved  *running.Unsaved

	// These come from the claim.
	epoch  uint32
	stored *state.State
}

// start claims the copy, opens the stream at its checkpoint, and brings its tables in line with the
// pipeline's settings. An interruption ends ctx, and work lasts as long as the follower.
func (s *starter) start(ctx, work context.Context, tasks *running.Tasks) (*follower, error) {
	if err := s.claim(ctx); err != nil {
		return nil, err
	}
	if err := s.copy.settings().RefuseMisspelt(ctx, s.source, s.stored, s.options.AllowDrop); err != nil {
		return nil, err
	}
	requests, err := s.sink.Requests(ctx)
	if err != nil {
		return nil, err
	}
	stream, start, err := s.openStream(ctx, requests)
	if err != nil {
		return nil, err
	}
	for _, notice := range s.copy.settings().Unmatched(start.Tables, s.stored) {
		s.notify(notice)
	}
	s.notify("following from " + stream.Position().Text)

	f := s.assemble(work, tasks, stream, start.Tables)
	for _, t := range s.stored.Tables {
		if err := f.definer.adopt(work, t, start, &s.stored.WriteAhead); err != nil {
			return nil, err
		}
	}
	if err := f.takeRequests(requests); err != nil {
		return nil, err
	}
	if err := f.committer.commit(work); err != nil {
		return nil, err
	}
	return f, nil
}

func (s *starter) claim(ctx context.Context) error {
	isLog := contract.IsLog(s.sink)
	before, err := state.Read(ctx, s.sink)
	if err != nil {
		return err
	}
	if before.Checkpoint.Format != 0 && before.Checkpoint.IsLog != isLog {
		return contract.Fatalf("its mode cannot be changed\n  set the mode back, or make a copy with another name in another database")
	}
	epoch, records, err := s.sink.Claim(ctx)
	if err != nil {
		return err
	}
	s.epoch = epoch
	s.stored, err = state.Decode(records)
	if err != nil {
		return err
	}
	s.stored.Checkpoint.Format = state.Format
	s.stored.Checkpoint.IsLog = isLog
	return nil
}

// openStream resumes at the checkpoint. If the source has been rewound, only a request for a resync lets it start afresh.
func (s *starter) openStream(ctx context.Context, requests contract.Records) (contract.Stream, contract.Start, error) {
	stream, start, err := s.source.Follow(ctx, s.resumeAt(s.stored.Checkpoint.Position))
	if !contract.Is[contract.Rewind](err) || len(requests) == 0 {
		if start.Gap != "" {
			s.notify(start.Gap + "; every table will be loaded again")
		}
		return stream, start, err
	}
	s.acceptRewind(requests)
	stream, start, err = s.source.Follow(ctx, s.resumeAt(nil))
	s.notify("the source was rewound; each table keeps its rows until it is resynced")
	start.Gap = "the source was rewound"
	return stream, start, err
}

func (s *starter) resumeAt(at *change.Position) contract.Resume {
	resume := contract.Resume{Position: at, Tell: s.notify}
	if at != nil {
		resume.Written = s.stored.WriteAhead.Beyond(s.stored.Checkpoint)
	}
	for _, t := range s.stored.Tables {
		if !t.IsUnfollowed() {
			resume.Tables = append(resume.Tables, t.Source)
		}
	}
	return resume
}

// acceptRewind begins a new era, in which the tables that no request names are unfollowed.
func (s *starter) acceptRewind(requests contract.Records) {
	s.stored.Checkpoint.Era++
	asked := mask.Patterns(slices.Collect(maps.Values(requests)))
	for _, t := range s.stored.Tables {
		if !asked.Match(t.Name()) && !t.IsUnfollowed() {
			s.unsaved.Records[state.TableKey(t.ID())] = ""
			t.Unfollow()
			t.Rewound = true
		}
	}
}

func (s *starter) notify(notice string) {
	s.reporter.Tell(progress.Event{Phase: state.Starting, Message: notice})
}

// assemble builds a follower that has no tables yet. Each part uses only those that are built before it.
func (s *starter) assemble(work context.Context, tasks *running.Tasks, stream contract.Stream, catalog []change.Definition) *follower {
	stats := &s.copy.Stats
	isLog := contract.IsLog(s.sink)
	position := stream.Position()
	cursor := &running.Cursor{
		Era: s.stored.Checkpoint.Era, Epoch: s.epoch, Order: position.Order, Tx: change.Tx{Order: position.Order, Time: position.Time},
	}
	tables := running.NewTables(running.TablesConfig{
		IsLog: isLog, Unsaved: s.unsaved, Cursor: cursor, Tasks: tasks, ResourceErrors: &s.copy.resourceErrors,
		Reporter: s.reporter, Stats: stats,
	})
	generations := running.NewGenerations(s.sink, s.copy.Typing, s.unsaved, s.epoch)
	backfills := backfill.NewScheduler(backfill.Config{
		Source: s.source, Stream: stream, Sink: s.sink, Tables: tables, Unsaved: s.unsaved, Generations: generations,
		Cursor: cursor, Tasks: tasks, Reporter: s.reporter, Stats: stats,
		Threads: s.options.Threads, ChunkRows: s.options.ChunkRows, Rate: s.options.LoadRate,
	})
	cascades := cascade.NewTracker(cascade.Config{
		Source: s.source, Sink: s.sink, Tables: tables, Unsaved: s.unsaved, Cursor: cursor, Tasks: tasks,
		WriteAhead: &s.stored.WriteAhead, Stats: stats, RepairEvery: flushEvery,
	})
	writer := &writer{
		toast: toast.Writer{Source: s.source, Sink: s.sink, InOrder: s.copy.Typing.Rescales}, sink: s.sink, stream: stream,
		tables: tables, cursor: cursor, tasks: tasks, cascades: cascades, writeAhead: &s.stored.WriteAhead, stats: stats,
	}
	vacated := &vacatedNames{isLog: isLog, writer: writer, holders: map[schema.Name]*state.Table{}}
	masker := &masker{
		mask: s.copy.Mask, typing: s.copy.Typing, isLog: isLog, tables: tables, unsaved: s.unsaved, vacated: vacated,
		reporter: s.reporter, inherited: s.stored.Inherited,
	}
	masker.setCatalog(catalog)
	dropper := &dropper{
		sink: s.sink, retention: s.copy.retention(), tables: tables, unsaved: s.unsaved, cascades: cascades, vacated: vacated,
		masker: masker, reporter: s.reporter, kept: newDroppedTables(s.stored.Dropped, s.copy.Mask.Exclude),
	}
	unfollowed := &unfollowed{
		source: s.source, isLog: isLog, allowDrop: s.options.AllowDrop, tables: tables, unsaved: s.unsaved,
		writer: writer, masker: masker, dropper: dropper, reporter: s.reporter,
	}
	definer := &definer{
		typing: s.copy.Typing, isLog: isLog, tables: tables, unsaved: s.unsaved, generations: generations, cascades: cascades,
		writer: writer, vacated: vacated, masker: masker, unfollowed: unfollowed, reporter: s.reporter,
	}
	committer := &committer{
		sink: s.sink, stream: stream, schedule: contract.ScheduleOf(s.sink), isLog: isLog, tables: tables, unsaved: s.unsaved, cursor: cursor,
		writer: writer, dropper: dropper, writeAhead: &s.stored.WriteAhead, reporter: s.reporter, stats: stats, checkpoint: s.stored.Checkpoint,
	}
	return &follower{
		ctx: work, options: s.options, sink: s.sink, stream: stream, tables: tables, unsaved: s.unsaved, cursor: cursor, tasks: tasks,
		backfills: backfills, cascades: cascades, writer: writer, masker: masker, dropper: dropper, unfollowed: unfollowed,
		definer: definer, committer: committer,
	}
}
