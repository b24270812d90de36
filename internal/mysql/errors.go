package mysql

import (
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"

	driver "github.com/go-sql-driver/mysql"
)

// Code is a server error number.
type Code uint16

// The server errors that instep acts on.
const (
	ErDuplicate       Code = 1062
	ErSyntax          Code = 1064
	ErLockTimeout     Code = 1205
	ErDeadlock        Code = 1213
	ErInterrupted     Code = 1317
	ErUnknownVariable Code = 1193
	ErNeedsPrivilege  Code = 1227
	ErUnsafeDefault   Code = 1674
	ErNoSuchThread    Code = 1094
	ErTableChanged    Code = 1412
	ErOnlineLogFull   Code = 1799
)

// Groups of server errors.
var (
	// ErMissing means that a database or an object in it does not exist.
	ErMissing = []Code{1049, 1146, 1305, 1347, 1360, 1539}
	// ErDenied means that the account lacks a privilege.
	ErDenied = []Code{1044, 1142, 1143, 1227, 1370, 1419}
	// ErLogin means that the account or its database was refused.
	ErLogin = []Code{1044, 1045, 1049, 1698}
	// ErAlgorithm means that an ALTER cannot run with the ALGORITHM or LOCK that it asks for.
	ErAlgorithm = []Code{1845, 1846, 1118, 4092, 4158}
	// ErResource means a full disk, a read-only server, or a lack of memory or connections.
	ErResource = []Code{3, 1021, 1030, 1037, 1038, 1040, 1041, 1114, 1197, 1203, 1226, 1290, 1836, 1878}

	erGone = []Code{1053, 1152, 1158, 1159, 1160, 1161, 3169, 4031}
)

// ErrLost marks a lost connection, or a lost claim, that the driver has not reported itself.
var ErrLost = errors.New("lost the connection to the server")

// The driver gives the last two for the packet that a server sends when it times a session out.
var disconnects = []error{
	ErrLost, driver.ErrInvalidConn, sqldriver.ErrBadConn, sql.ErrConnDone, io.ErrUnexpectedEOF,
	driver.ErrBusyBuffer, driver.ErrPktSync,
}

// Is reports whether err is a server error with one of the codes.
func Is(err error, codes ...Code) bool {
	e, ok := errors.AsType[*driver.MySQLError](err)
	return ok && slices.Contains(codes, Code(e.Number))
}

// Message returns the text of a server error, and "" for any other.
func Message(err error) string {
	if e, ok := errors.AsType[*driver.MySQLError](err); ok {
		return e.Message
	}
	return ""
}

// Refusal is the number and the SQLSTATE of a server error.
type Refusal struct {
	Code  Code
	State string
}

// RefusalOf returns the server's error that err holds, or that it stands for.
func RefusalOf(err error) (Refusal, bool) {
	if e, ok := errors.AsType[standIn](err); ok {
		return e.refusal, true
	}
	if e, ok := errors.AsType[*driver.MySQLError](err); ok {
		return Refusal{Code(e.Number), string(e.SQLState[:])}, true
	}
	return Refusal{}, false
}

// StandsFor marks an error in instep's words with what the plain statement would have got. Is does not see the mark.
func StandsFor(err error, refusal Refusal) error { return standIn{err, refusal} }

// Rewords is StandsFor, for the server error in cause.
func Rewords(err, cause error) error {
	if refusal, ok := RefusalOf(cause); ok {
		return StandsFor(err, refusal)
	}
	return err
}

type standIn struct {
	error
	refusal Refusal
}

func (s standIn) Unwrap() error { return s.error }

// IsDisconnect reports whether err means that a connection is gone or cannot be made.
func IsDisconnect(err error) bool {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return true
	}
	return Is(err, erGone...) || slices.ContainsFunc(disconnects, func(target error) bool { return errors.Is(err, target) })
}

// IsPassing reports whether err comes from the moment and not from the statement.
func IsPassing(err error) bool {
	return Is(err, ErResource...) || Is(err, ErLockTimeout, ErDeadlock, ErInterrupted)
}

// IsRefusal reports whether the server rejected the statement itself.
func IsRefusal(err error) bool { return Message(err) != "" && !IsPassing(err) && !IsDisconnect(err) }
