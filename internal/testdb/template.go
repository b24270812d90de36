package testdb

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// firstTurns has a mutex for each template, so that tests which start together wait for one to make it.
var firstTurns sync.Map

// fromTemplate fills a folder with what initialize would put there. That takes a server seconds, so
// the first result is kept in the tool cache, for as long as the program stays the same.
func fromTemplate(program, dir string, initialize func() error) error {
	info, err := os.Stat(program)
	if err != nil {
		return err
	}
	template := cached("templates", fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, program, info.Size(), info.ModTime().Unix()))))
	turn, _ := firstTurns.LoadOrStore(template, new(sync.Mutex))
	turn.(*sync.Mutex).Lock()
	defer turn.(*sync.Mutex).Unlock()
	if _, err := os.Stat(template); err == nil {
		return os.CopyFS(dir, os.DirFS(template))
	}
	if err := initialize(); err != nil {
		return err
	}
	// It takes its name only once it is whole. A cache that cannot be written just saves no time.
	_ = os.MkdirAll(filepath.Dir(template), 0o755)
	if draft, err := os.MkdirTemp(filepath.Dir(template), "draft-"); err == nil {
		defer os.RemoveAll(draft)
		if os.CopyFS(draft, os.DirFS(dir)) == nil {
			_ = os.Rename(draft, template) // another test may have been first
		}
	}
	return nil
}
