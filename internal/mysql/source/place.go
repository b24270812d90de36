package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/replicate"
)

// noteFormat numbers what a copy stores for this source: a place, and each table's note.
const noteFormat = 1

// place is a position's note.
type place struct {
	Format int    `json:"format"`
	Server string `json:"server"`
	binlog.Position
	// Born is when the file was begun, or 0. A server that is reset or restored uses its name again.
	Born uint32 `json:"born,omitempty"`
	// GTIDs are all transactions before the position, if Named says that they all have one.
	GTIDs string `json:"gtids,omitempty"`
	Named bool   `json:"named,omitempty"`
	// Seeking says that some of those may lie after the position, in the log of a new server.
	Seeking bool `json:"seeking,omitempty"`
	// Prepared are the XA transactions that are yet to end, by their ids.
	Prepared map[string]*prepared `json:"prepared,omitempty"`
}

func checkFormat(format int) error {
	if format > noteFormat {
		return replicate.Fatalf("its state of the MySQL source has format %d, and this instep knows up to %d\n  use a newer instep", format, noteFormat)
	}
	return nil
}

func decodePlace(p change.Position) (at place, err error) {
	var head struct{ Format int }
	if json.Unmarshal(p.Note, &head) == nil && head.Format > noteFormat {
		return at, checkFormat(head.Format)
	}
	if err := json.Unmarshal(p.Note, &at); err != nil || at.Format == 0 || at.Server == "" {
		return at, replicate.Rewind{Why: "its position, " + p.Text + ", is not one of a MySQL server"}
	}
	return at, nil
}

func isRewind(err error) bool {
	_, ok := errors.AsType[replicate.Rewind](err)
	return ok
}

// present is the place after all that readers see now.
func (s *Source) present(ctx context.Context) (at place, err error) {
	at.Format, at.Server = noteFormat, s.server
	at.Position, err = s.settle(ctx, nil)
	if err != nil {
		return at, err
	}
	// The set may have a few transactions more. Loads will see those, so it is no loss to skip them.
	executed, err := binlog.Executed(ctx, s.db)
	if err != nil {
		return at, err
	}
	at.GTIDs = executed.String()
	at.Named, err = s.namesTransactions(ctx)
	if err == nil {
		at.Born, err = s.peek(ctx, binlog.Start{Position: at.Position})
	}
	return at, err
}

func (s *Source) namesTransactions(ctx context.Context) (bool, error) {
	values, err := s.db.Variables(ctx, "gtid_mode")
	return s.maria || values["gtid_mode"] == "ON", err
}

// resumeAt finds where a stored place is in this server's log. If the log no longer has it, the gap
// says so. It returns a Rewind if the server's history does not lead there.
func (s *Source) resumeAt(ctx context.Context, at place) (start binlog.Start, gap string, err error) {
	gone := "the source has purged its binary log at " + at.String() + ", which the copy had yet to read"
	if at.Server == s.server && !at.Seeking {
		if kept, err := s.checkFile(ctx, at); err != nil || kept {
			return binlog.Start{Position: at.Position}, "", err
		}
	} else {
		gone = "the source is another server now, whose binary log does not go back to " + at.GTIDs
	}
	named, err := s.namesTransactions(ctx)
	switch {
	case err != nil:
		return start, "", err
	case (!named || !at.Named) && at.Server == s.server:
		return start, gone, nil
	case !named || !at.Named:
		return start, "", replicate.Rewind{Why: fmt.Sprintf("its position is in the log of %s, the source is %s now, and without GTIDs one cannot be found in the other", at.Server, s.server)}
	}
	start.After, err = binlog.ParseGTIDs(s.db, at.GTIDs)
	if err != nil {
		return start, "", replicate.Rewind{Why: "its GTIDs, " + at.GTIDs + ", are those of another kind of server"}
	}
	if within, err := start.After.Within(ctx, s.db); err != nil {
		return start, "", err
	} else if !within {
		return start, "", replicate.Rewind{Why: "the source lacks some of the transactions " + at.GTIDs + ", which the copy has had"}
	}
	_, err = s.peek(ctx, start)
	if binlog.Refusal(err) != "" {
		return start, gone, nil
	}
	return start, "", err
}

// checkLeadsTo returns a Rewind unless the server has had every transaction before a position.
func (s *Source) checkLeadsTo(ctx context.Context, p change.Position) error {
	at, err := decodePlace(p)
	if err != nil {
		return err
	}
	_, _, err = s.resumeAt(ctx, at)
	return err
}

// checkFile reports whether the server has kept the place's file.
func (s *Source) checkFile(ctx context.Context, at place) (kept bool, err error) {
	files, err := binlog.Files(ctx, s.db)
	if err != nil {
		return false, err
	}
	i := slices.IndexFunc(files, func(f binlog.Position) bool { return f.File == at.File })
	if i < 0 && len(files) > 0 && at.Before(binlog.Position{File: files[0].File}) {
		return false, nil
	}
	if i < 0 || files[i].Offset < at.Offset {
		return false, replicate.Rewind{Why: "the source's binary log does not reach " + at.String()}
	}
	born, err := s.peek(ctx, binlog.Start{Position: binlog.Position{File: at.File}})
	if err == nil && at.Born != 0 && born != at.Born {
		err = replicate.Rewind{Why: "the source has begun " + at.File + " anew since the copy read it"}
	}
	return true, err
}

// peek has the server start sending its log, and returns when the first file was begun.
func (s *Source) peek(ctx context.Context, from binlog.Start) (born uint32, err error) {
	err = s.readSome(ctx, from, func(e binlog.Event) error {
		if e.Type != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		born = e.Time()
		return errEnough
	})
	return born, err
}
