package binlog

import (
	"bytes"
	"encoding/binary"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// Query is a statement in the log. It shares its memory with the event.
type Query struct {
	SQL, Schema []byte
	// Failed says that the statement ended in an error, after it had changed something.
	Failed bool
	status []byte
}

// IsQuery reports whether events of a type hold a statement.
func IsQuery(t replication.EventType) bool {
	return t == replication.QUERY_EVENT || t == replication.MARIADB_QUERY_COMPRESSED_EVENT || t == replication.EXECUTE_LOAD_QUERY_EVENT
}

// ParseQuery parses the body of an event that holds a statement.
func ParseQuery(t replication.EventType, body []byte) (q Query, err error) {
	const schemaSizeAt, errorAt, statusSizeAt, head = 8, 9, 11, 13
	rest := body[head:]
	size := int(binary.LittleEndian.Uint16(body[statusSizeAt:]))
	if t == replication.EXECUTE_LOAD_QUERY_EVENT {
		rest = rest[head:]
	}
	end := size + int(body[schemaSizeAt])
	q = Query{status: rest[:size], Schema: rest[size:end], SQL: rest[end+1:], Failed: binary.LittleEndian.Uint16(body[errorAt:]) != 0}
	if t == replication.MARIADB_QUERY_COMPRESSED_EVENT {
		q.SQL, err = protocol.DecompressMariadbData(q.SQL)
	}
	return q, err
}

// Session is what the log tells of the session that ran a statement.
type Session struct {
	ANSIQuotes, NoBackslashEscapes, Strict bool
	// Exotic says that its sql_mode gives types or literals other meanings, such as Oracle's.
	Exotic bool
	// Collation is the id of a collation of the statement's character set, and Literals of the one that its strings are put in.
	Collation, Literals int
	// TimeZone is empty unless the statement used it.
	TimeZone string
	// Fraction is that of the second in which the statement began, if it used it and HasFraction.
	Fraction    time.Duration
	HasFraction bool
	// PlainTimestamps is explicit_defaults_for_timestamp.
	PlainTimestamps bool
	// Unchecked says that foreign_key_checks was off.
	Unchecked bool
	// TwoPhase marks an ALTER that MariaDB logs both when it starts and when it ends.
	TwoPhase bool
}

// The codes of the status variables that are read.
const (
	flagsCode           = 0
	modeCode            = 1
	charsetCode         = 4
	timeZoneCode        = 5
	catalogCode         = 6
	invokerCode         = 11
	databasesCode       = 12
	fractionCode        = 13
	plainTimestampsCode = 16
	mariaFractionCode   = 128
	mariaAlterCode      = 130
)

// statusSizes are those of the status variables that have a fixed one.
var statusSizes = map[byte]int{
	flagsCode: 4, modeCode: 8, 3: 4, charsetCode: 6, 7: 2, 8: 2, 9: 8, 10: 4, fractionCode: 3, plainTimestampsCode: 1,
	17: 8, 18: 2, 19: 1, 20: 1, mariaFractionCode: 3, 129: 8,
}

// Session reads the status variables, up to the first that is unknown.
func (q Query) Session(mariaDB bool) (s Session) {
	for rest := q.status; len(rest) > 1; {
		code, value := rest[0], rest[1:]
		size, known := statusSizes[code]
		switch code {
		case flagsCode:
			const plainTimestamps, noForeignKeyChecks = 1 << 24, 1 << 26
			flags := binary.LittleEndian.Uint32(value)
			s.PlainTimestamps = mariaDB && flags&plainTimestamps != 0
			s.Unchecked = flags&noForeignKeyChecks != 0
		case modeCode:
			s.setMode(binary.LittleEndian.Uint64(value), mariaDB)
		case charsetCode:
			s.Collation = int(binary.LittleEndian.Uint16(value))
			s.Literals = int(binary.LittleEndian.Uint16(value[2:]))
		case timeZoneCode, catalogCode:
			size = 1 + int(value[0])
			if code == timeZoneCode {
				s.TimeZone = string(value[1:size])
			}
		case invokerCode:
			size = 1 + int(value[0])
			size += 1 + int(value[size])
		case databasesCode:
			const tooMany = 254
			size = 1
			for n := value[0]; n > 0 && n != tooMany; n-- {
				size += bytes.IndexByte(value[size:], 0) + 1
			}
		case fractionCode, mariaFractionCode:
			s.Fraction = time.Duration(protocol.FixedLengthInt(value[:3])) * time.Microsecond
			s.HasFraction = true
		case plainTimestampsCode:
			s.PlainTimestamps = value[0] != 0
		default:
			s.TwoPhase = code == mariaAlterCode
			if !known {
				return s
			}
		}
		rest = value[size:]
	}
	return s
}

func (s *Session) setMode(mode uint64, mariaDB bool) {
	const (
		realAsFloat, ansiQuotes, oracle, maxDB = 1 << 0, 1 << 2, 1 << 9, 1 << 12
		noBackslashEscapes, strict             = 1 << 20, 1<<21 | 1<<22
		padsChars, emptyIsNull                 = 1 << 31, 1 << 32
	)
	s.ANSIQuotes = mode&ansiQuotes != 0
	s.NoBackslashEscapes = mode&noBackslashEscapes != 0
	s.Strict = mode&strict != 0
	s.Exotic = mode&(realAsFloat|padsChars) != 0 || mariaDB && mode&(oracle|maxDB|emptyIsNull) != 0
}
