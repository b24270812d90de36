package cli

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"instep/internal/check"
	"instep/internal/replicate/contract"
)

const pipelineFile = `name: shop
source: fake://h/shop
copies:
  a:
    url: store://s
    bucket: orders
`

func TestCheck(t *testing.T) {
	inFolder(t, map[string]string{"p.yaml": pipelineFile + "subscribers: fake://g"})
	w := newWorld(t)
	do := func(args ...string) result { return instep(t, w.registry(), append([]string{"check"}, args...)...) }
	w.findings = []check.Finding{{Name: "fine"}, {Name: "odd", Problem: "it is\nodd", Optional: true, Advice: "look"}}
	do("fake://h").expect(t, exitDone, exactly("ok    fine\nwarn  odd: it is\nodd\n        look\n"), "")
	do("fake://h", "--sql").expect(t, exitDone, exactly("-- odd: it is\n-- odd: look\n"), "")

	w.findings = []check.Finding{{Name: "rights", Problem: "none", SQL: "GRANT;"}}
	do("fake://h", "--json").expect(t, exitFailed, exactly(`{"ok":false,"findings":[{"name":"rights","problem":"none","sql":"GRANT;"}]}`+"\n"), "")
	do("p.yaml").expect(t, exitFailed, "^FAIL  rights: none\n.*ok    a: the bucket can be written\n.*FAIL  subscriber 1: rights", "")
	do("p.yaml", "--sql").expect(t, exitFailed, exactly("GRANT;\n-- subscriber 1: rights: none: on subscriber 1, run GRANT;\n"), "")
	if w.buckets[0] != "orders" {
		t.Errorf("the sink's own key is %q", w.buckets)
	}

	w.faults["source"] = errors.New("down")
	do("p.yaml").expect(t, exitFailed, "^FAIL  the source can be checked: down\n[^\n]*\nok    a: the bucket", "")
	do("fake://h").expect(t, exitFailed, "", exactly("instep: down\n"))
}

func TestStatusOfAPipeline(t *testing.T) {
	inFolder(t, map[string]string{"p.yaml": pipelineFile})
	w := newWorld(t)
	w.place.Retained = 3 << 29
	do := func(args ...string) result {
		return instep(t, w.registry(), append([]string{"status", "p.yaml"}, args...)...)
	}
	do("--max-retained", "2GB").expect(t, exitDone, exactly("a: new, 1.5 GB of log retained\n"), "")
	do("--json").expect(t, exitDone, exactly(`{"ok":true,"problems":[],"copies":[{"name":"a","state":"new","lag_seconds":0,`+
		`"behind_bytes":0,"retained_bytes":1610612736,"tables":[]}],"applies":[]}`+"\n"), "")
	do("--max-retained", "0", "--max-lag", "1h").expect(t, exitFailed, "FAIL  copy a is new.*\nFAIL  the source retains 1.5 GB", "")

	w.faults["journal"] = errors.New("denied")
	do().expect(t, exitDone, "^a: new", exactly("applies are not shown: denied\n"))
	w.faults["source"] = errors.New("down\n  start it")
	do().expect(t, exitFailed, exactly("a: unknown\nFAIL  copy a: down\n      start it\n"), "")
}

func TestAServerThatFailsEndsTheCommand(t *testing.T) {
	inFolder(t, map[string]string{"p.yaml": pipelineFile + "  b: {url: 'store://t'}"})
	for _, line := range []string{"run p.yaml", "run p.yaml --until-caught-up", "resync p.yaml t", "verify p.yaml"} {
		for _, end := range []string{"source", "sink"} {
			w := newWorld(t)
			w.faults[end] = contract.Fatalf("too old")
			instep(t, w.registry(), strings.Fields(line+" --copy b")...).expect(t, exitFailed, "", exactly("instep: copy b: too old\n"))
			instep(t, w.registry(), strings.Fields(line)...).expect(t, exitFailed, "", "instep: copy a: too old\ncopy b: too old\n$")
		}
	}
}

func TestRunRetriesUntilItIsInterrupted(t *testing.T) {
	inFolder(t, map[string]string{"p.yaml": pipelineFile})
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.faults["source"] = errors.New("down")
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, interrupt)
		instepUntil(ctx, t, w.registry(), "run", "p.yaml", "--json").expect(t, exitFailed,
			`"phase":"retrying","copy":"a","message":"down; trying again.*"error":"interrupted"\}\n$`, exactly("instep: interrupted\n"))
	})
}

func TestDetach(t *testing.T) {
	inFolder(t, map[string]string{"p.yaml": pipelineFile})
	w := newWorld(t)
	do := func(args ...string) result {
		return instep(t, w.registry(), append([]string{"detach", "p.yaml"}, args...)...)
	}
	do().expect(t, exitDone, exactly("a: it was not attached\n"), "")
	do("--copy", "old").expect(t, exitUsage, "", "neither p.yaml nor its source has a copy named old")
	w.place.Attached = true
	do("--copy", "old", "--json").expect(t, exitDone, exactly(`{"copies":[{"name":"old","done":["dropped the slot"]}]}`+"\n"), "")
	w.faults["detach"] = contract.Held{Holder: "process 7"}
	do().expect(t, exitFailed, exactly("a: dropped the slot\n"), "cannot detach a: .*process 7.*\n  stop that first")
}
