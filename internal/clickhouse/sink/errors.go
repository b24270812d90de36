package sink

import (
	"errors"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
)

// transientCodes are those of errors that concern the server or the moment, and not the table.
var transientCodes = []proto.Error{
	proto.ErrTimeoutExceeded, proto.ErrQuotaExpired, proto.ErrTooManySimultaneousQueries, proto.ErrSocketTimeout, proto.ErrNetworkError,
	proto.ErrNoZookeeper, proto.ErrAborted, proto.ErrMemoryLimitExceeded, proto.ErrTableIsReadOnly, proto.ErrNotEnoughSpace,
	proto.ErrTooManyParts, proto.ErrUnknownStatusOfInsert, proto.ErrQueryWasCancelled, proto.ErrKeeperException,
	proto.ErrAuthenticationFailed, codeCannotScheduleTask, codeDeadlockAvoided, codeS3Error, codeCannotAssignAlter, codeServerOverloaded,
}

// Codes that the driver has no name for.
const (
	codeCannotScheduleTask proto.Error = 439
	codeDeadlockAvoided    proto.Error = 473
	codeAccessDenied       proto.Error = 497
	codeS3Error            proto.Error = 499
	codeCannotAssignAlter  proto.Error = 517
	codeAlterForbidden     proto.Error = 524
	codeServerOverloaded   proto.Error = 745
)

// classify turns an error of the server into a fault of one table, or into a resource error.
func classify(err error) error {
	_, unfinished := errors.AsType[clickhouse.UnfinishedError](err)
	switch {
	case unfinished || isLasting(err):
		return contract.Fault{Err: err}
	case clickhouse.Code(err) != 0:
		return contract.ResourceError{Err: err}
	}
	return err
}

// isLasting reports whether an error is the server's, and would come again.
func isLasting(err error) bool {
	code := clickhouse.Code(err)
	return code != 0 && !slices.Contains(transientCodes, code)
}

// classifyPartition is classify for a CREATE TABLE that may have the user's partition key.
func classifyPartition(err error, partition string) error {
	err = classify(err)
	if partition != "" && isLasting(err) {
		return contract.Faultf("cannot make its table with partition_by %s: %w", partition, err)
	}
	return err
}
