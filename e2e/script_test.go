package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"instep/internal/testdb"
)

// script is what every kind of scenario has.
type script struct {
	ts         *testscript.TestScript
	background *process
}

type scripted interface{ bind(*testscript.TestScript) }

func (s *script) bind(ts *testscript.TestScript) { s.ts = ts }

type scriptKey struct{}

func setUpScript(env *testscript.Env, s scripted) {
	env.Values[scriptKey{}] = s
	env.Setenv("PATH", filepath.Dir(instep)+string(os.PathListSeparator)+env.Getenv("PATH"))
	env.Setenv("HOME", env.WorkDir)
	listen, err := testdb.FreeAddress(context.Background())
	if err != nil {
		env.T().Fatal(err)
	}
	env.Setenv("LISTEN", listen)
	if caches, err := os.UserCacheDir(); err == nil { // or each scenario would compile the Postgres grammar
		env.Setenv("XDG_CACHE_HOME", caches)
	}
	env.Setenv("XDG_CONFIG_HOME", filepath.Join(env.WorkDir, ".config"))
}

// scriptCommands adapts commands to testscript. A negated one must fail, and its error is stderr.
func scriptCommands[S scripted](commands map[string]func(S, []string) error) map[string]func(*testscript.TestScript, bool, []string) {
	adapted := map[string]func(*testscript.TestScript, bool, []string){}
	for name, command := range commands {
		adapted[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			s := ts.Value(scriptKey{}).(S)
			s.bind(ts)
			switch err := command(s, args); {
			case negated && err == nil:
				ts.Fatalf("unexpected success")
			case negated:
				fmt.Fprintln(ts.Stderr(), err)
			default:
				ts.Check(err)
			}
		}
	}
	return adapted
}

func (s *script) text(arg string) string {
	if strings.HasSuffix(arg, ".sql") {
		return s.ts.ReadFile(arg)
	}
	return arg
}

func (s *script) expect(p *process, want string) error {
	status, err := p.wait()
	fmt.Fprint(s.ts.Stdout(), p.stdout.String())
	fmt.Fprint(s.ts.Stderr(), p.stderr.String())
	if err == nil && strconv.Itoa(status) != want {
		return fmt.Errorf("instep exited with %d, not %s", status, want)
	}
	return err
}

func (s *script) exits(status string, args ...string) error {
	err := s.ts.Exec("instep", args...)
	got := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got, err = exit.ExitCode(), nil
	}
	if err == nil && strconv.Itoa(got) != status {
		return fmt.Errorf("instep exited with %d, not %s", got, status)
	}
	return err
}

func (s *script) get(args []string) error {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://"+s.ts.Getenv("LISTEN")+args[0], nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	fmt.Fprintln(s.ts.Stdout(), response.StatusCode)
	_, err = io.Copy(s.ts.Stdout(), response.Body)
	closeErr := response.Body.Close()
	return errors.Join(err, closeErr)
}

// awaitEvent waits for the events of an exec in the background, which go to standard error.
func (s *script) awaitEvent(args []string) error {
	return s.background.awaitIn(&s.background.stderr, regexp.MustCompile(args[0]))
}
