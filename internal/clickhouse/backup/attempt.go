package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"instep/internal/wait"
)

const (
	beatEvery = 2 * time.Second
	// silentAfter is when a backup's process is taken to be dead, by a list or by a delete that names it.
	silentAfter = 10 * time.Second
	// abandonedAfter is how long a killed backup's uploads are kept for it to resume.
	abandonedAfter = 24 * time.Hour
	// tidyFor bounds the clean-up that follows an interrupt.
	tidyFor = time.Minute
)

// attempt is one run of create. Its id begins with the time, so ids sort by age.
type attempt struct{ name, id string }

func newAttempt(name string, at time.Time) attempt {
	return attempt{name, at.UTC().Format(idTime) + nonce()[:8]}
}

const idTime = "20060102T150405.000000Z"

func (a attempt) began() time.Time {
	at, _ := time.Parse(idTime, a.id[:len(idTime)]) // it is only shown
	return at
}

func (a attempt) stem() string        { return a.name + "~" + a.id }
func (a attempt) manifestKey() string { return backupsFolder + "/" + a.stem() + ".json" }
func (a attempt) draftKey() string    { return runningFolder + "/" + a.stem() + ".json" }
func (a attempt) beatKey() string     { return runningFolder + "/" + a.stem() + ".beat" }

// CheckName refuses a name that could not be a file's everywhere.
func CheckName(name string) error {
	if !only(name, alphanumerics+"._-:+=@") || len(name) > 128 || name[0] == '.' {
		return errors.New("a backup's name has up to 128 letters, digits and . _ - : + = @, and does not begin with a dot")
	}
	return nil
}

// draft claims every piece of some parts, present or future.
type draft struct {
	Parts []string `json:"parts"`
}

// trace is what a folder of the store holds of an attempt.
type trace struct {
	attempt
	keys     []string
	document bool // its manifest or its draft is among them
	beating  bool
	touched  time.Time
}

// traces lists the backups or the running folder, oldest first.
func (s *Store) traces(ctx context.Context, folder string) ([]*trace, error) {
	entries, err := s.files.List(ctx, folder)
	var traces []*trace
	byAttempt, idSize := map[attempt]*trace{}, len(newAttempt("", time.Time{}).id)
	for _, e := range entries {
		name, rest, _ := strings.Cut(strings.TrimPrefix(e.Key, folder+"/"), "~")
		if CheckName(name) != nil || len(rest) <= idSize || !only(rest, alphanumerics+".") {
			continue // not ours
		}
		a, suffix := attempt{name, rest[:idSize]}, rest[idSize:]
		t := byAttempt[a]
		if t == nil {
			t = &trace{attempt: a}
			byAttempt[a], traces = t, append(traces, t)
		}
		t.keys, t.document, t.beating = append(t.keys, e.Key), t.document || suffix == ".json", t.beating || suffix == ".beat"
		if e.Modified.After(t.touched) {
			t.touched = e.Modified
		}
	}
	slices.SortFunc(traces, func(a, b *trace) int { return strings.Compare(a.id, b.id) })
	return traces, err
}

func named(traces []*trace, name string) []*trace {
	return slices.DeleteFunc(slices.Clone(traces), func(t *trace) bool { return t.name != name })
}

// whole lists the attempts that have a manifest, oldest first.
func (s *Store) whole(ctx context.Context) ([]*trace, error) {
	traces, err := s.traces(ctx, backupsFolder)
	return slices.DeleteFunc(traces, func(t *trace) bool { return !t.document }), err
}

// find reads the manifest of a name.
func (s *Store) find(ctx context.Context, name string) (attempt, *manifest, error) {
	whole, err := s.whole(ctx)
	if err != nil {
		return attempt{}, nil, err
	}
	if found := named(whole, name); len(found) > 0 {
		a := found[len(found)-1].attempt
		m, err := read[manifest](ctx, s, a.manifestKey())
		return a, m, err
	}
	running, err := s.traces(ctx, runningFolder)
	if err == nil && len(named(running, name)) > 0 {
		err = fmt.Errorf("backup %s in %s is incomplete\n  if its create has ended, run that again to finish it", name, s)
	} else if err == nil {
		err = s.noSuchBackup(name)
	}
	return attempt{}, nil, err
}

func (s *Store) noSuchBackup(name string) error {
	return fmt.Errorf("%s has no backup %s\n  instep backup list shows those that it has", s, name)
}

// announce writes an attempt's draft, and beats until stop is called.
func (s *Store) announce(ctx context.Context, a attempt, m *manifest) (stop func(), err error) {
	d := &draft{}
	for _, p := range partsOf(m.Objects) {
		d.Parts = append(d.Parts, p.id)
	}
	beat := func(ctx context.Context) error {
		return s.files.Put(ctx, a.beatKey(), func(w io.Writer) error {
			host, _ := os.Hostname()
			_, err := fmt.Fprintf(w, "process %d on %s\n", os.Getpid(), host)
			return err
		})
	}
	if err := beat(ctx); err != nil {
		return nil, err
	}
	beating, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for wait.Sleep(beating, beatEvery) == nil {
			_ = beat(beating) // safety does not rest on it
		}
	}()
	stop = func() {
		cancel()
		<-ended
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyFor)
		defer cancel()
		_ = s.files.Delete(ctx, []string{a.beatKey()}) // else it falls silent
	}
	if err := write(ctx, s, a.draftKey(), d); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// commit makes an announced attempt a whole backup.
func (s *Store) commit(ctx context.Context, a attempt, m *manifest) error {
	claimed := func(ctx context.Context) error {
		_, err := s.files.Read(ctx, a.draftKey())
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("backup %s was deleted while it ran, or another of that name has finished first", a.name)
		}
		return err
	}
	if err := errors.Join(s.files.Sync(), claimed(ctx)); err != nil {
		return err
	}
	if err := write(ctx, s, a.manifestKey(), m); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyFor)
	defer cancel()
	if err := errors.Join(s.files.Sync(), claimed(ctx)); err != nil {
		return errors.Join(err, s.files.Delete(ctx, []string{a.manifestKey()}))
	}
	// The drafts of earlier attempts have kept their uploads for this one. If they stay, a prune removes them.
	running, _ := s.traces(ctx, runningFolder)
	_ = s.files.Delete(ctx, keysOf(named(running, a.name)))
	return nil
}

func keysOf(traces []*trace) (keys []string) {
	for _, t := range traces {
		keys = append(keys, t.keys...)
	}
	return keys
}

func (t *trace) seemsAlive() bool { return t.beating && time.Since(t.touched) < silentAfter }

// awaitSilence fails if a process is working on a backup. It waits to see if one that was has been killed.
func (s *Store) awaitSilence(ctx context.Context, name string) error {
	first := map[attempt]time.Time{}
	for began := time.Now(); time.Since(began) < silentAfter; {
		running, err := s.traces(ctx, runningFolder)
		running = named(running, name)
		if err != nil || !slices.ContainsFunc(running, (*trace).seemsAlive) {
			return err
		}
		for _, t := range running {
			if touched, seen := first[t.attempt]; seen && t.touched.After(touched) {
				return fmt.Errorf("backup %s is being made\n  nothing was removed; let it finish, or stop its create first", name)
			}
			first[t.attempt] = t.touched
		}
		if err := wait.Sleep(ctx, beatEvery/8); err != nil {
			return err
		}
	}
	return nil
}
