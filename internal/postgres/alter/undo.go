package alter

import (
	"context"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/chunked"
	"instep/internal/postgres/alter/concurrent"
	"instep/internal/postgres/alter/shadow"
)

// Undo implements migrate.Database. It works from the stored state alone, without the script.
func (s *Server) Undo(ctx context.Context, job *migrate.Job) error {
	stopReporting := s.sessions.ReportBlockers(ctx, job)
	defer stopReporting()
	if chunked.Begun(job.Run) != nil {
		return s.undoBatch(ctx, job)
	}
	state, err := decodeInFlight(job.Run.Position.InFlight)
	if err != nil {
		return err
	}
	if err := s.sessions.AwaitWork(ctx); err != nil {
		return err
	}
	if err := s.discover(ctx, job.Options); err != nil {
		return err
	}
	if state.Fanout != nil {
		return s.undoEverywhere(ctx, job, state)
	}
	if state.hasCommitted() {
		return s.finishCommitted(ctx, job, state)
	}
	if err := s.dropPrepared(ctx, job, state); err != nil {
		return err
	}
	return job.SaveInFlight(ctx, nil)
}

// undoEverywhere takes back what the subscribers did ahead of a source that has failed. If the source
// has committed, it finishes instead, or gives up what a subscriber refuses.
func (s *Server) undoEverywhere(ctx context.Context, job *migrate.Job, state *inFlight) error {
	subscribers, err := s.newExecutor(job, state)
	if err != nil {
		return err
	}
	if state.hasCommitted() {
		if err := s.finishCommitted(ctx, job, state); err != nil {
			return err
		}
		state.Fanout.Committed = true
		state.Shadow = nil
		state.Work = nil
		state.Adopted = false
	}
	if state.Fanout.Committed {
		return subscribers.AfterOrGiveUp(ctx)
	}
	if err := subscribers.ForgetRuns(ctx); err != nil {
		return err
	}
	if err := s.dropPrepared(ctx, job, state); err != nil {
		return err
	}
	if err := subscribers.UndoBefore(ctx); err != nil {
		return err
	}
	return job.SaveInFlight(ctx, nil)
}

// finishCommitted completes a transaction that is past its point of no return.
func (s *Server) finishCommitted(ctx context.Context, job *migrate.Job, state *inFlight) error {
	sess, err := s.sessions.Open(ctx, job, nil)
	if err != nil {
		return err
	}
	defer sess.Close()
	if err := s.finishWork(ctx, sess, state, true); err != nil {
		return err
	}
	return state.saveCommitted(ctx, s.sessions.Fenced(), job, true)
}

// dropPrepared removes what has been prepared on this server.
func (s *Server) dropPrepared(ctx context.Context, job *migrate.Job, state *inFlight) error {
	sess, err := s.sessions.Open(ctx, job, nil)
	if err != nil {
		return err
	}
	defer sess.Close()
	if err := concurrent.DropReindexLeftovers(ctx, sess, state.InvalidIndexes); err != nil || state.Work == nil {
		return err
	}
	for _, recipe := range slices.Backward(state.Work.Ahead) {
		if err := concurrent.Drop(ctx, sess, recipe); err != nil {
			return err
		}
	}
	if state.Shadow != nil {
		if err := shadow.Drop(ctx, sess, s.node, state.Shadow); err != nil {
			return err
		}
	}
	for _, extension := range slices.Backward(state.Work.Extensions) {
		names := strings.Join(extension.Names, ", ")
		err := postgres.ExecAll(ctx, sess.Conn, "DROP EXTENSION IF EXISTS "+names)
		if err != nil && postgres.Passing(err) {
			return err
		}
		if err != nil {
			job.Tell("the extension " + names + " stays: " + err.Error())
		}
	}
	return nil
}
