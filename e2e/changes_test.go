package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"instep/internal/testseed"

	"github.com/rogpeppe/go-internal/txtar"
	"golang.org/x/sync/errgroup"
)

// changesAtOnce is above the number of cores, because most of a case's time is spent waiting.
const changesAtOnce = 3

// TestChanges takes each case of testdata/changes/*.txtar, on each route, through three pipelines.
// One is running during the change. One is stopped during it. And one is killed at every step of
// following it. Unless all are asked for, a case gets one route.
//
// A case starts from testdata/changes/setup.sql. It has these sections, each begun by a line such
// as "## change". Lines of SQL are run one by one, by the tool named if they begin with "apply: "
// or "pt-online-schema-change: ". @DB@ stands for the source's name.
//
//	only             the case is for the sources that meet this heading's condition
//	setup            run first
//	pipeline, copy   lines for the pipeline file, and for each copy in it
//	copy after       what replaces those for each copy at the change
//	change           the copies must follow this with no row after it
//	rows             and then these
//	reloads          says that the change costs a load; any other must not
//	may reload       says that either is right
//	always killed    says that the kills are not left to INSTEP_TEST_ALL
//	secret           a text that must never be sent to a copy
//	not sent again   a text that only the first load may send
//	gone             a text that the copies must no longer hold
//
// A line or a heading may begin with conditions, as in "[mysql] [!mariadb] ALTER" or "## [postgres] reloads".
// They are those of itinerary.meets.
func TestChanges(t *testing.T) {
	t.Parallel()
	setup, err := os.ReadFile("testdata/changes/setup.sql")
	must(t, err)
	var group errgroup.Group
	group.SetLimit(changesAtOnce)
	turns := map[string]int{}
	for n, file := range changeFiles(t) {
		text := "## setup\n" + string(setup) + string(file.Data)
		names := slices.Sorted(maps.Keys(dialects))
		if !everything && !strings.Contains(text, "] only\n") {
			names = byTurns(names, n)
		}
		for _, dialect := range names {
			sources := slices.DeleteFunc(slices.Clone(dialects[dialect]), func(from string) bool {
				return strings.Contains(text, "] only\n") && sections(text, itinerary{from: from})["only"] == nil
			})
			if len(sources) == 0 {
				continue
			}
			// The cases with kills take turns of their own, so that every route gets some.
			queue := fmt.Sprint(sources, strings.Contains(text, "always killed"))
			turn := turns[queue]
			turns[queue]++
			for _, plan := range itineraries(sources, turn) {
				group.Go(func() error {
					t.Run(file.Name+"/"+plan.from+"/"+plan.to[0], func(t *testing.T) { testChange(t, plan, sections(text, plan), turn) })
					return nil
				})
			}
		}
	}
	must(t, group.Wait())
}

func changeFiles(t *testing.T) (files []txtar.File) {
	t.Helper()
	paths, err := filepath.Glob("testdata/changes/*.txtar")
	must(t, err)
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		must(t, err)
		files = append(files, archive.Files...)
	}
	return files
}

func testChange(t *testing.T, plan itinerary, sections map[string][]string, turn int) {
	r, err := newRoute(t.Context(), plan)
	must(t, err)
	t.Cleanup(r.close)
	stride := sampled(4, 1)
	c := &changeCase{route: r, dir: t.TempDir(), sections: sections, pipelines: []string{"live", "stopped"},
		striker: &striker{stride: stride, offset: testseed.Turn(turn, stride), seen: map[string]bool{}}}
	if everything || sections["always killed"] != nil || sections["secret"] != nil || sections["not sent again"] != nil {
		c.pipelines = append(c.pipelines, "killed")
	}
	must(t, c.run())
	t.Logf("killed %d times in %d steps", c.striker.kills, len(c.striker.seen))
}

var condition = regexp.MustCompile(`^\[(!?)([a-z0-9 ]+)\] `)

// applies takes the conditions off a line, and reports whether a route meets them.
func applies(line string, plan itinerary) (rest string, met bool) {
	met = true
	for match := condition.FindStringSubmatch(line); match != nil; match = condition.FindStringSubmatch(line) {
		line, met = line[len(match[0]):], met && plan.meets(match[2]) != (match[1] == "!")
	}
	return line, met
}

func sections(text string, plan itinerary) map[string][]string {
	all := map[string][]string{}
	name := ""
	wanted := false
	for line := range strings.Lines(text) {
		if heading, ok := strings.CutPrefix(line, "## "); ok {
			name, wanted = applies(strings.TrimSpace(heading), plan)
			if wanted && all[name] == nil {
				all[name] = []string{}
			}
		} else if line, met := applies(strings.TrimSpace(line), plan); wanted && met && line != "" {
			all[name] = append(all[name], line)
		}
	}
	return all
}

type changeCase struct {
	*route
	dir       string
	sections  map[string][]string
	pipelines []string
	striker   *striker
	loaded    int // how much the striker had been sent before the change
}

func (c *changeCase) sql(section string) error {
	for _, line := range c.sections[section] {
		if err := c.runLine(strings.ReplaceAll(line, "@DB@", c.name)); err != nil {
			return err
		}
	}
	return nil
}

func (c *changeCase) runLine(line string) error {
	switch tool, statement, _ := strings.Cut(line, ": "); tool {
	case "apply":
		p, err := c.start(c.dir, "apply", c.origin.url(), "--rebuild", "-e", statement)
		if err != nil {
			return err
		}
		return p.succeeds()
	case "pt-online-schema-change":
		return c.percona("t", statement)
	}
	return c.exec(line)
}

func (c *changeCase) writePipelines(section string) error {
	for _, name := range c.pipelines {
		p := pipelineFile{name: name, top: c.sections["pipeline"], copy: c.sections[section]}
		if name == "killed" {
			p.via = c.striker
		}
		if err := c.writePipelineFile(c.dir, p); err != nil {
			return err
		}
	}
	return nil
}

func (c *changeCase) startRun(name string, flags ...string) (*process, error) {
	return c.start(c.dir, append([]string{"run", name + ".yaml", "--json"}, flags...)...)
}

// catchUp returns what the run printed.
func (c *changeCase) catchUp(name string) (string, error) {
	p, err := c.startRun(name, "--until-caught-up")
	if err == nil {
		err = p.succeeds()
	}
	if err == nil {
		err = c.same(c.name + "_" + name)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", name, err, p)
	}
	return p.String(), nil
}

func (c *changeCase) run() error {
	if err := c.sql("setup"); err != nil {
		return err
	}
	if err := c.writePipelines("copy"); err != nil {
		return err
	}
	var loads errgroup.Group
	for _, name := range c.pipelines {
		p, err := c.startRun(name, "--until-caught-up")
		if err != nil {
			return err
		}
		loads.Go(p.succeeds)
	}
	if err := loads.Wait(); err != nil {
		return err
	}
	if err := c.same(c.name + "_stopped"); err != nil {
		return err
	}
	c.loaded = len(c.striker.allSent())
	if _, changes := c.sections["copy after"]; changes {
		if err := c.writePipelines("copy after"); err != nil {
			return err
		}
	}
	live, err := c.startRun("live")
	if err != nil {
		return err
	}
	if err := c.awaitFollowing(live); err != nil {
		return err
	}
	outputs := map[string]string{}
	for _, section := range []string{"change", "rows"} {
		if err := c.sql(section); err != nil {
			return err
		}
		output, err := c.catchUp("stopped")
		if err != nil {
			return fmt.Errorf("after the %s: %w", section, err)
		}
		if err := c.becomesSame(c.name + "_live"); err != nil {
			return fmt.Errorf("after the %s: live: %w\n%s", section, err, live)
		}
		outputs["stopped"] += output
	}
	live.kill()
	outputs["live"] = live.String()
	if !slices.Contains(c.pipelines, "killed") {
		return c.checkAftermath(outputs)
	}
	for _, name := range c.copies() {
		output, err := c.killAtEveryStep(name)
		outputs["killed"] += output
		if err != nil {
			return fmt.Errorf("killed: %w\n%s", err, output)
		}
	}
	return c.checkAftermath(outputs)
}

func (c *changeCase) killAtEveryStep(name string) (output string, err error) {
	const mostSteps = 200
	for kills := range mostSteps {
		p, err := c.striker.aim(func() (*process, error) { return c.startRun("killed", "--until-caught-up", "--copy", name) })
		if err != nil {
			return output, err
		}
		status, err := p.wait()
		output += p.String()
		switch {
		case err != nil:
			return output, err
		case status == 0 && (kills+1)*c.striker.stride < 3:
			return output, errors.New("it was hardly killed")
		case status == 0:
			return output, c.sameIn(c.name + "_killed_" + name)
		case status > 0:
			return output, fmt.Errorf("instep exited with %d", status)
		}
	}
	return output, errors.New("it makes no progress")
}

func (c *changeCase) checkAftermath(outputs map[string]string) error {
	_, reloads := c.sections["reloads"]
	_, either := c.sections["may reload"]
	for name, output := range outputs {
		if loaded := strings.Contains(output, `"phase":"loading","copy":"`+c.copies()[0]+`"`); loaded != reloads && !either {
			return fmt.Errorf("%s: a load is %v, and should be %v:\n%s", name, loaded, reloads, output)
		}
	}
	for section, sent := range map[string]string{"secret": c.striker.allSent(), "not sent again": c.striker.allSent()[c.loaded:]} {
		for _, text := range c.sections[section] {
			if strings.Contains(sent, text) {
				return fmt.Errorf("%q was sent to a copy", text)
			}
		}
	}
	for _, text := range c.sections["gone"] {
		for _, name := range c.pipelines[1:] {
			if err := c.lacks(c.name+"_"+name, text); err != nil {
				return err
			}
		}
	}
	verify, err := c.start(c.dir, "verify", "stopped.yaml")
	if err != nil {
		return err
	}
	return verify.succeeds()
}
