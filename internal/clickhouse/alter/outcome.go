package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
	"instep/internal/migrate"
)

// Codes that the driver has no name for.
const (
	codeAccessDenied              proto.Error = 497
	codeDatabaseReplicationFailed proto.Error = 571
	codeUnknownTransactionStatus  proto.Error = 659
	codeClusterDoesNotExist       proto.Error = 701
	codeCancelledByClient         proto.Error = 735
)

// inconclusive are the errors with which the server stops waiting for work that may go on, or be done.
var inconclusive = []proto.Error{
	proto.ErrTimeoutExceeded, proto.ErrSocketTimeout, proto.ErrNetworkError, proto.ErrAttemptToReadAfterEOF, proto.ErrAllConnectionTriesFailed,
	proto.ErrKeeperException, proto.ErrNoZookeeper, proto.ErrUnexpectedZookeeperError, proto.ErrUnknownStatusOfInsert, proto.ErrUnfinished,
	proto.ErrAborted, proto.ErrQueryWasCancelled, proto.ErrLogicalError,
	codeDatabaseReplicationFailed, codeUnknownTransactionStatus, codeCancelledByClient,
}

// unqueued are the errors with which the server turns an ON CLUSTER down before any host has seen it.
// Any other may be one host's, while the rest have run the statement.
var unqueued = []proto.Error{
	proto.ErrSyntaxError, proto.ErrNoElementsInConfig, proto.ErrQueryIsProhibited, proto.ErrUnknownSetting, proto.ErrReadonly,
	proto.ErrBadGet, codeClusterDoesNotExist, codeAccessDenied,
}

func (s *statement) onCluster() bool { return s.tokens.Index("ON CLUSTER") >= 0 }

// mayHaveRun reports whether a statement that the server has answered with an error may have taken effect.
func (s *statement) mayHaveRun(failure error) bool {
	code := clickhouse.Code(failure)
	switch {
	case s.trace == harmless:
		return false
	case s.onCluster():
		return !slices.Contains(unqueued, code)
	}
	return slices.Contains(inconclusive, code)
}

// evidence gives what will show whether a statement has run. One that goes through Keeper's queue of
// DDL can still be waiting there while this server's catalog is unchanged.
func (d *Database) evidence(ctx context.Context, st *statement) (trace, error) {
	if st.trace == harmless || st.trace == onlyLogged {
		return st.trace, nil
	}
	databases := []string{"''"}
	for _, name := range st.named {
		databases = append(databases, clickhouse.Literal(name.Database))
	}
	replicated, err := d.db.Strings(ctx, "SELECT name FROM system.databases WHERE engine = 'Replicated' AND name IN ("+strings.Join(databases, ", ")+")")
	if st.onCluster() || len(replicated) > 0 {
		return onlyLogged, err
	}
	return st.trace, err
}

// steersLog reports whether a statement may be missing from the query log although it has run.
func (s *statement) steersLog() bool {
	steers := func(name string) bool { return strings.HasPrefix(strings.ToLower(name), "log_queries") }
	return slices.ContainsFunc(s.settings, func(setting ch.Setting) bool { return steers(setting.Key) }) ||
		slices.ContainsFunc(s.tokens, func(t syntax.Token) bool { return t.IsName() && steers(t.Value) })
}

// doubt leaves a statement in flight, in such a way that no resume sends it again.
func (s *script) doubt(ctx context.Context, job *migrate.Job, f *inFlight, failure error) error {
	f.Trace, f.Answer = onlyLogged, failure.Error()
	if err := job.SaveInFlight(ctx, []byte(encode(*f))); err != nil {
		return migrate.Unfinished(fmt.Errorf("%s\n  %w", f.Answer, err))
	}
	return f.unknownOutcome()
}

func (f *inFlight) unknownOutcome() error {
	if f.Answer == "" {
		return migrate.ErrUnknownOutcome
	}
	return fmt.Errorf("%w: %s\n  it may have run, or may yet run, on some hosts or on all; see system.mutations and system.distributed_ddl_queue", migrate.ErrUnknownOutcome, f.Answer)
}
