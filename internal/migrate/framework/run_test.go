//go:build unix

package framework

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"instep/internal/migrate"
)

// TestMain makes this program the child too. Its arguments are then what it does, in turn.
func TestMain(m *testing.M) {
	if os.Getenv("TEST_PROXY") == "" {
		os.Exit(m.Run())
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1)
	for _, action := range os.Args[1:] {
		if err := act(action, signals); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(99)
		}
	}
}

func act(action string, signals <-chan os.Signal) error {
	verb, argument, _ := strings.Cut(action, " ")
	number, _ := strconv.Atoi(argument)
	switch verb {
	case "send": // a line to the proxy
		return converse(os.Getenv("TEST_PROXY"), os.ExpandEnv(argument))
	case "bypass":
		return converse(os.Getenv("TEST_SERVER"), "")
	case "print":
		fmt.Println(os.ExpandEnv(argument))
	case "copy":
		_, err := io.Copy(os.Stdout, os.Stdin)
		return err
	case "signal-parent":
		if err := syscall.Kill(os.Getppid(), syscall.Signal(number)); err != nil {
			return err
		}
		fmt.Println(<-signals)
	case "die":
		return syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case "exit":
		os.Exit(number)
	}
	return nil
}

// converse sends a line, and waits for the other side to close the connection.
func converse(address, line string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	fmt.Fprintln(conn, line)
	_, err = io.Copy(io.Discard, conn)
	return err
}

// rig is a Proxy whose protocol is one line with the password, and an Observer. Its server answers once the user is told something.
type rig struct {
	setup  Setup
	server net.Listener
	// whileConnected is called with a child that has given the password.
	whileConnected func() error
	succeeded      bool
	stdin          *os.File
	stdout, stderr strings.Builder

	mu       sync.Mutex
	messages []string
}

func newRig(t *testing.T) *rig {
	server, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return &rig{server: server, stdin: os.Stdin, whileConnected: func() error { return nil }}
}

func (r *rig) run(ctx context.Context, actions ...string) (int, error) {
	command := Command{Args: append([]string{os.Args[0]}, actions...), Stdin: r.stdin, Stdout: &r.stdout, Stderr: &r.stderr}
	open := func(_ context.Context, setup Setup) (Proxy, error) {
		r.setup = setup
		return r, nil
	}
	return Run(ctx, command, open, Setup{Observer: r})
}

func (r *rig) Environment() []string {
	return []string{
		"TEST_PROXY=" + net.JoinHostPort(r.setup.Host, strconv.Itoa(r.setup.Port)),
		"TEST_PASSWORD=" + r.setup.Password,
		"TEST_SERVER=" + r.server.Addr().String(),
		"TEST_REMOVED",
	}
}

func (r *rig) Upstream() []string { return []string{r.server.Addr().String()} }

func (r *rig) Serve(_ context.Context, conn net.Conn) error {
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil || line != r.setup.Password+"\n" {
		return err
	}
	r.setup.Admitted()
	return r.whileConnected()
}

func (r *rig) Close(_ context.Context, succeeded bool) error {
	r.succeeded = succeeded
	return nil
}

func (r *rig) Observe(e migrate.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = append(r.messages, e.Message)
	_ = r.server.Close() // which ends a connection that it has not accepted
}

func (*rig) Confirm(context.Context, *migrate.Plan) error { return nil }

const connect = "send $TEST_PASSWORD"

func TestExitStatus(t *testing.T) {
	for end, want := range map[string]int{"exit 0": 0, "exit 3": 3, "die": 137} {
		r := newRig(t)
		status, err := r.run(t.Context(), connect, end)
		if status != want || err != nil || r.succeeded != (want == 0) {
			t.Errorf("after %q the status is %d, the error %v, and succeeded %t", end, status, err, r.succeeded)
		}
	}
}

func TestStreamsAndVariables(t *testing.T) {
	t.Setenv("TEST_KEPT", "kept")
	t.Setenv("TEST_REMOVED", "removed")
	t.Setenv("TEST_PASSWORD", "the real one")
	input, typed, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	fmt.Fprint(typed, "yes")
	typed.Close()
	r := newRig(t)
	r.stdin = input
	_, err = r.run(t.Context(), connect, "print $TEST_KEPT,$TEST_REMOVED", "copy")
	if got := r.stdout.String(); got != "kept,\nyes" || err != nil {
		t.Errorf("the child printed %q: %v", got, err)
	}
}

// The command line ends its context on a signal, and the child may still need the database to clean up.
func TestSignalsReachTheChild(t *testing.T) {
	for _, s := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1} {
		ctx, stop := signal.NotifyContext(t.Context(), s)
		r := newRig(t)
		status, err := r.run(ctx, fmt.Sprintf("signal-parent %d", s), connect, "exit 7")
		stop()
		if got := r.stdout.String(); got != s.String()+"\n" || status != 7 || err != nil {
			t.Errorf("after %s the child printed %q, and exited with %d: %v", s, got, status, err)
		}
	}
}

func TestAChildThatNeverConnects(t *testing.T) {
	for _, action := range []string{"exit 0", "send wrong"} {
		r := newRig(t)
		_, err := r.run(t.Context(), action)
		want := filepath.Base(os.Args[0]) + " never connected to instep"
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "DATABASE_URL") || r.succeeded {
			t.Errorf("after %q the error is %v, and succeeded %t", action, err, r.succeeded)
		}
	}
}

func needLinux(t *testing.T) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("it needs /proc")
	}
}

func TestAChildThatGoesPastIsStopped(t *testing.T) {
	needLinux(t)
	r := newRig(t)
	_, err := r.run(t.Context(), "bypass", "print harm")
	if err == nil || !strings.Contains(err.Error(), "went straight to the server") || r.stdout.Len() > 0 {
		t.Errorf("the child printed %q, and the error is %v", &r.stdout, err)
	}
}

func TestASecondConnectionThatGoesPastIsNamed(t *testing.T) {
	needLinux(t)
	r := newRig(t)
	_, err := r.run(t.Context(), connect, "bypass")
	if err != nil || len(r.messages) != 1 || !strings.Contains(r.messages[0], "has also connected straight to the server") {
		t.Errorf("the user was told %q, and the error is %v", r.messages, err)
	}
}

func TestThePasswordIsNewAndHidden(t *testing.T) {
	needLinux(t)
	var passwords []string
	for range 2 {
		r := newRig(t)
		r.whileConnected = func() error {
			var lines []byte
			for _, pid := range processTree(os.Getpid()) {
				line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
				lines = append(lines, line...)
			}
			return errors.New(string(lines)) // which the user is told
		}
		_, err := r.run(t.Context(), connect)
		shown := fmt.Sprint(r.messages, &r.stdout, &r.stderr, err)
		if !strings.Contains(shown, connect) || strings.Contains(shown, r.setup.Password) {
			t.Errorf("the password is %s, and this is shown: %q", r.setup.Password, shown)
		}
		if r.setup.Host != "127.0.0.1" || len(r.setup.Password) < 20 || slices.Contains(passwords, r.setup.Password) {
			t.Errorf("the child got %s and %q, after %q", r.setup.Host, r.setup.Password, passwords)
		}
		passwords = append(passwords, r.setup.Password)
	}
}
