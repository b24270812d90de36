package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (c *chaos) startRun(flags []string) (err error) {
	c.runFlags = flags
	c.background, err = c.start(c.dir, slices.Concat([]string{"run", "r.yaml", "--json"}, flags)...)
	c.runs = append(c.runs, c.background)
	return err
}

func (c *chaos) endRun() {
	if c.background != nil {
		c.background.kill()
	}
	c.background = nil
}

// supervise starts the run again if it has stopped a copy, which it may do only once it has been ousted.
func (c *chaos) supervise() error {
	switch {
	case c.background == nil || !c.background.hasExited() && !strings.Contains(c.background.stdout.String(), `"message":"stopped: `):
		return nil
	case !c.ousted:
		return errors.New("the run has stopped")
	}
	c.endRun()
	c.ousted = false
	return c.startRun(c.runFlags)
}

// following waits until the run has every copy.
func (c *chaos) following() error {
	return eventually("the run to follow", func() (bool, error) {
		err := c.supervise()
		return !slices.ContainsFunc(c.copies(), func(name string) bool {
			return !strings.Contains(c.background.stdout.String(), `"copy":"`+name+`","message":"following from`)
		}), err
	})
}

// strike takes the name of a command and a number of its packets.
func (c *chaos) strike(args []string, strike func(*relay, *process)) error {
	if err := c.supervise(); err != nil {
		return err
	}
	via, p := c.relays[args[0]], map[string]*process{"run": c.background, "apply": c.applying}[args[0]]
	via.strikeAfter(atoi(args[1]), p, func() { strike(via, p) })
	return nil
}

func (c *chaos) kill(args []string) error {
	err := c.strike(args, func(_ *relay, p *process) { p.kill() })
	if args[0] == "run" {
		c.endRun()
	}
	return err
}

func (c *chaos) cut(args []string) error {
	delay, err := time.ParseDuration(args[2])
	c.disturbed = c.disturbed || args[0] == "apply"
	if err != nil {
		return err
	}
	return c.strike(args, func(via *relay, _ *process) { via.cut(delay) })
}

func (c *chaos) restart(args []string) error {
	kill, start := c.clickhouse.Kill, c.clickhouse.Start
	switch {
	case args[0] == "postgres":
		kill, start = c.copyServer.Kill, c.copyServer.Start
	case args[0] == "source" && c.postgres != nil:
		kill, start = c.postgres.Kill, c.postgres.Start
	case args[0] == "source":
		kill, start = c.mysql.Kill, c.mysql.Start
	}
	c.disturbed = true
	if args[0] == "source" {
		c.app.outages.Add(1)
		defer c.app.outages.Add(1)
	}
	if err := c.strike(args[1:], func(*relay, *process) { kill() }); err != nil {
		return err
	}
	return start(c.ctx)
}

// rival must be turned away, unless it comes while the run is between two connections.
func (c *chaos) rival([]string) error {
	if err := c.following(); err != nil {
		return err
	}
	second, err := c.start(c.dir, "run", "p.yaml", "--json")
	if err != nil {
		return err
	}
	c.runs = append(c.runs, second)
	defer second.kill()
	if err := eventually("the second run", func() (bool, error) {
		return second.hasExited() || strings.Contains(second.stdout.String(), "following from"), nil
	}); err != nil || !second.hasExited() {
		return err
	}
	if status, _ := second.wait(); status != 1 || !strings.Contains(second.String(), "is being fed by") {
		return fmt.Errorf("the second run exited with %d:\n%s", status, second)
	}
	return nil
}

// freeze stops the run, has the servers forget it, and starts another.
func (c *chaos) freeze([]string) error {
	if err := c.following(); err != nil {
		return err
	}
	c.frozen = c.background
	if err := c.frozen.signal("STOP"); err != nil {
		return err
	}
	c.relays["run"].cut(0)
	return c.startRun(c.runFlags)
}

// thaw lets the frozen run contend with its successor for a while.
func (c *chaos) thaw(args []string) error {
	c.ousted = true
	err := c.strike([]string{"run", args[0]}, func(*relay, *process) { _ = c.frozen.signal("CONT") }) // it cannot have exited
	c.ousted = true
	defer c.frozen.kill()
	if err != nil {
		return err
	}
	return c.app.await(15)
}

func (c *chaos) resync(args []string) error {
	if err := c.following(); err != nil {
		return err
	}
	if err := c.settle(nil); err != nil { // or a copy may not know the table yet
		return err
	}
	return c.exits("0", "resync", "p.yaml", args[0])
}

func (c *chaos) backUp(args []string) error {
	if err := c.following(); err != nil {
		return err
	}
	return c.exits("0", "backup", "create", c.clickhouse.URL(c.name+"_p_"+args[0]), "store", args[0])
}

func (c *chaos) restore(args []string) error {
	err := c.exits("0", "backup", "restore", c.clickhouse.URL(""), "store", args[0], "--replace")
	c.ousted, c.restored = true, true
	if err != nil {
		return err
	}
	return c.exits("0", "backup", "delete", "store", args[0])
}

func (c *chaos) settle([]string) error {
	c.app.pause()
	defer c.app.resume()
	var differ error
	pause := 700 * time.Millisecond
	err := eventually("the copies", func() (bool, error) {
		time.Sleep(pause)
		pause += pause / 4
		differ = c.same(c.name + "_p")
		return differ == nil, c.supervise()
	})
	return errors.Join(err, differ)
}

func (c *chaos) catchUpAlone([]string) error {
	if err := c.supervise(); err != nil {
		return err
	}
	c.endRun()
	c.app.pause()
	defer c.app.resume()
	err := c.startRun([]string{"--until-caught-up"})
	if err == nil {
		err = c.background.succeeds()
	}
	c.background = nil
	if err != nil {
		return err
	}
	return c.same(c.name + "_p")
}

func (c *chaos) startApply(args []string) error {
	statements := []string{c.text(args[0])}
	if c.postgres == nil || slices.Contains(args, "--split") {
		statements = strings.Split(statements[0], "; ")
	}
	c.applied, c.applyArgs = &entry{statements: statements, online: true}, slices.Concat([]string{"apply", "a.yaml", "--json", "--max-lag=5m", "-e", c.text(args[0])}, args[1:])
	c.app.note(c.applied)
	c.app.mu.Lock()
	c.app.renaming = strings.Contains(args[0], "RENAME TO")
	c.app.mu.Unlock()
	return c.again(nil)
}

func (c *chaos) again([]string) (err error) {
	c.applying, err = c.start(c.dir, c.applyArgs...)
	c.applies, c.disturbed = append(c.applies, c.applying), false
	return err
}

// finishApply runs it once more if it has been disturbed, as a user would.
func (c *chaos) finishApply(want int, saying string) error {
	status, err := c.applying.wait()
	expected := func() bool { return status == want && regexp.MustCompile(saying).MatchString(c.applying.String()) }
	if err == nil && c.disturbed && !expected() {
		err = c.again(nil)
		if err == nil {
			status, err = c.applying.wait()
		}
		if err == nil && ranBefore(c.applying) {
			status = 0
		}
	}
	if err == nil && !expected() {
		err = fmt.Errorf("apply exited with %d", status)
	}
	if want != 0 {
		c.applied.statements = nil
	}
	if err != nil {
		return err
	}
	return c.plainly("SELECT 1") // the twin must have had the statements by here
}

func (c *chaos) abort([]string) error {
	if err := c.exits("0", "abort", "a.yaml"); err != nil {
		return err
	}
	return c.finishApply(1, "abort")
}
