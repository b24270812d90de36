package proxy

import (
	"encoding/hex"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"instep/internal/mysql"
	"instep/internal/mysql/proxy/wire"
	"instep/internal/mysql/syntax"
)

// state is what instep knows of a session of the child. It asks the server only ahead of a statement that
// needs it, since a query of its own would replace the warnings and the row count of the child's last.
type state struct {
	db     *mysql.DB
	server *wire.Server

	// stale says that schema, mode and lockWait may have changed.
	stale    bool
	schema   string
	mode     syntax.Mode
	lockWait string
	// bounded says that lock_wait_timeout is instep's for now.
	bounded bool

	// assigned are the words of its SET statements, in lower case, and so include the variables that it has set.
	assigned       map[string]bool
	hasTemporaries bool // it may have some
	holdsTables    bool // under LOCK TABLES
	// blocksRecord says that those locks would keep the record from reading the history or a definition.
	blocksRecord bool
}

func newState(db *mysql.DB, server *wire.Server) *state {
	mode := syntax.Mode{Version: db.Version, MariaDB: db.IsMariaDB()}
	return &state{db: db, server: server, stale: true, mode: mode, assigned: map[string]bool{}}
}

// follow is given each statement that has been passed on, other than DDL and writes.
func (s *state) follow(st statement) {
	switch head := st.head; {
	case head.HasPrefix("SET", "autocommit") && !head.Contains(","):
	case head.HasPrefix("SET"):
		s.stale = true
		for _, t := range st.tokens() {
			if t.IsName() {
				word := strings.ToLower(t.Value())
				s.assigned[word[strings.LastIndexAny(word, "@.")+1:]] = true
			}
		}
	case head.HasPrefix("USE"):
		s.stale = true
	case syntax.IsCall(head):
		s.stale = true
		s.hasTemporaries = true
	case st.makesTemporary():
		s.hasTemporaries = true
	case head.HasPrefix("UNLOCK"), syntax.KindOf(head) == syntax.Begin:
		s.holdsTables = false
	}
}

func (s *state) refresh() error {
	if !s.stale {
		return nil
	}
	if err := s.restoreLockWait(); err != nil {
		return err
	}
	row, err := s.server.QueryRow("SELECT HEX(DATABASE()), @@sql_mode, @@character_set_client, @@lock_wait_timeout LIMIT 1")
	if err != nil {
		return err
	}
	schema, err := hex.DecodeString(row[0])
	if err != nil {
		return err
	}
	s.schema = string(schema)
	s.mode = syntax.ModeOf(row[1], s.db.Version)
	s.mode.MariaDB = s.db.IsMariaDB()
	if !strings.HasPrefix(row[2], "utf8") {
		s.mode.Charset = row[2]
	}
	s.lockWait = row[3]
	s.stale = false
	return nil
}

// cut takes the first statement off a query. The rest is "" if there is no other.
func (s *state) cut(text string) (st statement, rest string, err error) {
	s.mode.NoBackslashEscapes = s.server.Status&protocol.SERVER_STATUS_NO_BACKSLASH_ESCAPED != 0
	if !strings.Contains(text, ";") {
		return newStatement(text, s.mode), "", nil
	}
	if strings.Contains(text, `\`) { // whose meaning depends on the quotes and the character set too
		if err := s.refresh(); err != nil {
			return st, "", err
		}
	}
	st = newStatement(text, s.mode)
	if st.head.HasPrefix("DELIMITER") {
		return st, "", nil // it is a word of the mysql client, which the server refuses
	}
	first, unreadable := syntax.NewSplitter(text).Next(s.mode)
	after := syntax.LexFirst(text[first.End():], s.mode, 2)
	if unreadable != nil || len(after) < 2 || !after[0].Is(";") {
		return st, "", nil //nolint:nilerr // the server takes the text as one statement, or says what is wrong with it
	}
	end := first.End() + after[0].Start
	return newStatement(text[:end], s.mode), text[end+1:], nil
}

// bind reads a statement under the settings that the session has now.
func (s *state) bind(text string) (statement, error) {
	if err := s.refresh(); err != nil {
		return statement{}, err
	}
	st := newStatement(text, s.mode)
	st.schema = s.schema
	st.bound = true
	return st, nil
}

// rebind is bind for a statement that is about to run, unless it has been prepared.
func (s *state) rebind(st statement) (statement, error) {
	if st.bound {
		return st, s.refresh()
	}
	bound, err := s.bind(st.text)
	bound.command = st.command
	bound.more = st.more
	return bound, err
}

// boundLockWait has the server end a wait for a metadata lock even if instep is frozen. The state must be fresh.
func (s *state) boundLockWait(locker *mysql.Locker) error {
	if s.bounded {
		return nil
	}
	s.bounded = true
	return s.server.Run("SET " + locker.ServerTimeout())
}

func (s *state) restoreLockWait() error {
	if !s.bounded {
		return nil
	}
	s.bounded = false
	return s.server.Run("SET lock_wait_timeout = " + s.lockWait)
}

// inUTF8 converts a name from the character set in which a statement is written.
func (s *state) inUTF8(name string, mode syntax.Mode) (string, error) {
	if mode.Charset == "" || !strings.ContainsFunc(name, func(r rune) bool { return r > '~' }) {
		return name, nil
	}
	row, err := s.server.QueryRow("SELECT CAST(CONVERT(_" + mode.Charset + " " + syntax.Blob([]byte(name)) + " USING utf8mb4) AS BINARY) LIMIT 1")
	if err != nil {
		return "", err
	}
	return row[0], nil
}

// isTemporary reports whether a temporary table of the session has the name.
func (s *state) isTemporary(table syntax.Name) (bool, error) {
	if !s.hasTemporaries {
		return false, nil
	}
	row, err := s.server.QueryRow("SHOW CREATE TABLE " + table.SQL())
	if mysql.IsRefusal(err) {
		return false, nil
	}
	return err == nil && strings.HasPrefix(row[1], "CREATE TEMPORARY "), err
}
