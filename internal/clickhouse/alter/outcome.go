package alter

import (
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// Codes that the driver has no name for.
const (
	codeAccessDenied              proto.Error = 497
	codeDatabaseReplicationFailed proto.Error = 571
	codeUnknownTransactionStatus  proto.Error = 659
	codeClusterDoesNotExist       proto.Error = 701
	codeCancelledByClient         proto.Error = 735
)

// inconclusiveCodes are the errors with which the server stops waiting for work that may go on, or be done.
var inconclusiveCodes = []proto.Error{
	proto.ErrTimeoutExceeded, proto.ErrSocketTimeout, proto.ErrNetworkError, proto.ErrAttemptToReadAfterEOF, proto.ErrAllConnectionTriesFailed,
	proto.ErrKeeperException, proto.ErrNoZookeeper, proto.ErrUnexpectedZookeeperError, proto.ErrUnknownStatusOfInsert, proto.ErrUnfinished,
	proto.ErrAborted, proto.ErrQueryWasCancelled, proto.ErrLogicalError,
	codeDatabaseReplicationFailed, codeUnknownTransactionStatus, codeCancelledByClient,
}

// unqueuedCodes are the errors with which the server turns an ON CLUSTER down before any host has seen it.
// Any other may be one host's, while the rest have run the statement.
var unqueuedCodes = []proto.Error{
	proto.ErrSyntaxError, proto.ErrNoElementsInConfig, proto.ErrQueryIsProhibited, proto.ErrUnknownSetting, proto.ErrReadonly,
	proto.ErrBadGet, codeClusterDoesNotExist, codeAccessDenied,
}

func (s *statement) onCluster() bool { return s.tokens.Index("ON CLUSTER") >= 0 }

// mayHaveRun reports whether a statement that the server has answered with an error may have taken effect.
func (s *statement) mayHaveRun(failure error) bool {
	code := clickhouse.Code(failure)
	switch {
	case s.evidence == harmless:
		return false
	case s.onCluster():
		return !slices.Contains(unqueuedCodes, code)
	}
	return slices.Contains(inconclusiveCodes, code)
}

// controlsQueryLog reports whether a statement may be missing from the query log although it has run.
func (s *statement) controlsQueryLog() bool {
	steers := func(name string) bool { return strings.HasPrefix(strings.ToLower(name), "log_queries") }
	return slices.ContainsFunc(s.settings, func(setting ch.Setting) bool { return steers(setting.Key) }) ||
		slices.ContainsFunc(s.tokens, func(t syntax.Token) bool { return t.IsName() && steers(t.Value) })
}
