package source

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/tracker"
	"instep/internal/replicate/contract"
)

// bookmark is the note in a copy's position: all that is needed to resume there, on the same server or another.
type bookmark struct {
	Format          int    `json:"format"`
	Server          string `json:"server"`
	binlog.Position        // flattened in JSON
	// FileCreated is when the file was begun, or 0. A server that is reset or restored uses its name again.
	FileCreated uint32 `json:"born,omitempty"`
	// GTIDs are all transactions before the position, if HasGTIDs says that they all have one.
	GTIDs    string `json:"gtids,omitempty"`
	HasGTIDs bool   `json:"named,omitempty"`
	// Seeking says that some of those may lie after the position, in the log of a new server.
	Seeking bool `json:"seeking,omitempty"`
	// Prepared are the XA transactions that are yet to end, by their ids.
	Prepared map[string]*xaTransaction `json:"prepared,omitempty"`
}

func decodeBookmark(p change.Position) (at bookmark, err error) {
	var head struct{ Format int }
	_ = json.Unmarshal(p.Note, &head) // a note that is no JSON is refused below
	if err := tracker.CheckFormat(head.Format); err != nil {
		return at, err
	}
	if err := json.Unmarshal(p.Note, &at); err != nil || at.Format == 0 || at.Server == "" {
		return at, contract.Rewind{Why: "its position, " + p.Text + ", is not one of a MySQL server"}
	}
	return at, nil
}

func (b bookmark) encode() json.RawMessage {
	note, _ := json.Marshal(b) // numbers and strings
	return note
}

// present is the bookmark after all that readers see now.
func (l binaryLog) present(ctx context.Context) (at bookmark, err error) {
	at = bookmark{Format: tracker.NoteFormat, Server: l.server.ID}
	at.Position, err = l.server.AwaitCommits(ctx, nil)
	if err != nil {
		return at, err
	}
	// The set may have a few transactions more. Loads will see those, so it is no loss to skip them.
	executed, err := binlog.Executed(ctx, l.server.DB)
	if err != nil {
		return at, err
	}
	at.GTIDs = executed.String()
	at.HasGTIDs, err = l.hasGTIDs(ctx)
	if err != nil {
		return at, err
	}
	at.FileCreated, err = l.fileCreated(ctx, binlog.Start{Position: at.Position})
	return at, err
}

func (l binaryLog) hasGTIDs(ctx context.Context) (bool, error) {
	values, err := l.server.DB.Variables(ctx, "gtid_mode")
	return l.server.MariaDB || values["gtid_mode"] == "ON", err
}

// locate finds a bookmark in this server's log: by its file if that is here, and else by its GTIDs. If
// the log no longer has it, the gap says so. It returns a Rewind if the server's history does not lead there.
func (l binaryLog) locate(ctx context.Context, at bookmark) (start binlog.Start, gap string, err error) {
	sameServer := at.Server == l.server.ID
	gone := "the source is another server now, whose binary log does not go back to " + at.GTIDs
	if sameServer && !at.Seeking {
		kept, err := l.checkFile(ctx, at)
		if err != nil || kept {
			return binlog.Start{Position: at.Position}, "", err
		}
		gone = "the source has purged its binary log at " + at.String() + ", which the copy had yet to read"
	}
	hasGTIDs, err := l.hasGTIDs(ctx)
	if err != nil {
		return start, "", err
	}
	if !hasGTIDs || !at.HasGTIDs {
		if sameServer {
			return start, gone, nil
		}
		return start, "", contract.Rewind{Why: fmt.Sprintf(
			"its position is in the log of %s, the source is %s now, and without GTIDs one cannot be found in the other", at.Server, l.server.ID)}
	}
	start.After, err = l.checkGTIDs(ctx, at.GTIDs)
	if err != nil {
		return start, "", err
	}
	_, err = l.fileCreated(ctx, start) // only to see whether the server will send from there
	if binlog.Refusal(err) != "" {
		return start, gone, nil
	}
	return start, "", err
}

// checkFile reports whether the server has kept the bookmark's file. It returns a Rewind if the file is another.
func (l binaryLog) checkFile(ctx context.Context, at bookmark) (kept bool, err error) {
	files, err := binlog.Files(ctx, l.server.DB)
	if err != nil {
		return false, err
	}
	file := at.File
	i := slices.IndexFunc(files, func(f binlog.Position) bool { return f.File == file })
	if i < 0 && len(files) > 0 && at.Before(binlog.Position{File: files[0].File}) {
		return false, nil
	}
	if i < 0 || files[i].Offset < at.Offset {
		return false, contract.Rewind{Why: "the source's binary log does not reach " + at.String()}
	}
	created, err := l.fileCreated(ctx, binlog.Start{Position: binlog.Position{File: file}})
	if err != nil {
		return true, err
	}
	if at.FileCreated != 0 && created != at.FileCreated {
		return true, contract.Rewind{Why: "the source has begun " + file + " anew since the copy read it"}
	}
	return true, nil
}

// checkGTIDs parses a copy's GTIDs. It returns a Rewind unless the server has had them all.
func (l binaryLog) checkGTIDs(ctx context.Context, text string) (binlog.GTIDs, error) {
	gtids, err := binlog.ParseGTIDs(l.server.DB, text)
	if err != nil {
		return nil, contract.Rewind{Why: "its GTIDs, " + text + ", are those of another kind of server"}
	}
	within, err := gtids.Within(ctx, l.server.DB)
	if err != nil {
		return nil, err
	}
	if !within {
		return nil, contract.Rewind{Why: "the source lacks some of the transactions " + text + ", which the copy has had"}
	}
	return gtids, nil
}

// checkLeadsTo returns a Rewind unless the server has had every transaction before a position.
func (l binaryLog) checkLeadsTo(ctx context.Context, p change.Position) error {
	at, err := decodeBookmark(p)
	if err != nil {
		return err
	}
	_, _, err = l.locate(ctx, at)
	return err
}

// inspect measures how far a copy is behind. The server keeps its log by age, and none for the copy's sake.
func (l binaryLog) inspect(ctx context.Context, position change.Position) (found contract.Inspection, err error) {
	at, err := decodeBookmark(position)
	if err != nil {
		return found, err
	}
	now, err := l.server.Clock(ctx, l.server.DB)
	if err != nil {
		return found, err
	}
	files, err := binlog.Files(ctx, l.server.DB)
	if err != nil {
		return found, err
	}
	found.Now = change.Position{Order: position.Order + 1, Time: now}
	kept := slices.IndexFunc(files, func(f binlog.Position) bool { return f.File == at.File })
	if at.Server != l.server.ID || kept < 0 {
		_, gap, err := l.locate(ctx, at)
		if contract.Is[contract.Rewind](err) {
			return found, nil
		}
		found.Attached = gap == "" && err == nil
		return found, err
	}
	var size int64
	for _, file := range files[kept:] {
		size += int64(file.Offset)
	}
	found.Attached = true
	found.Behind = max(size-int64(at.Offset), 0)
	if found.Behind == 0 {
		found.Now.Order = position.Order
	}
	return found, nil
}
