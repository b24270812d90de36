package resend

import (
	"maps"
	"slices"
)

// Definitions describes objects, by name. An object that does not exist has no entry.
type Definitions map[string]Parts

// Parts has a digest for each part of an object that can change by itself, such as a column or an index.
// An object has at least one. No digest is "", and none changes with the rows or with a rebuild.
type Parts map[string]string

func (d Definitions) equal(other Definitions) bool { return maps.EqualFunc(d, other, maps.Equal) }

// of returns a copy of the definitions of some objects.
func (d Definitions) of(objects []string) Definitions {
	some := Definitions{}
	for _, object := range objects {
		if parts, exists := d[object]; exists {
			some[object] = maps.Clone(parts)
		}
	}
	return some
}

// effect is what a step has done.
type effect struct {
	objects       []string
	before, after Definitions
}

func (e effect) changedParts(object string) []string {
	all := Parts{}
	maps.Copy(all, e.before[object])
	maps.Copy(all, e.after[object])
	maps.DeleteFunc(all, func(part, _ string) bool { return e.before[object][part] == e.after[object][part] })
	return slices.Collect(maps.Keys(all))
}

// showsIn looks only at the parts that have changed, so that other work on the same table hides nothing.
func (e effect) showsIn(now Definitions) bool {
	if e.before.equal(e.after) {
		return now.of(e.objects).equal(e.after)
	}
	for _, object := range e.objects {
		if (now[object] == nil) != (e.after[object] == nil) {
			return false
		}
		for _, part := range e.changedParts(object) {
			if now[object][part] != e.after[object][part] {
				return false
			}
		}
	}
	return true
}

// undoIn takes the effect out of definitions that show it.
func (e effect) undoIn(now Definitions) {
	for _, object := range e.objects {
		if e.before[object] == nil {
			delete(now, object)
			continue
		}
		if now[object] == nil {
			now[object] = Parts{}
		}
		for _, part := range e.changedParts(object) {
			now[object][part] = e.before[object][part]
		}
		maps.DeleteFunc(now[object], func(_, digest string) bool { return digest == "" })
	}
}

// verdict is what has become of a step.
type verdict struct {
	// holds says that the catalog shows its effect, or what later steps have made of that.
	holds bool
	// shows says that it shows the effect itself.
	shows bool
	// scratch says that it only made objects which a later step has dropped. The DML in between needs them again.
	scratch bool
	// after are the definitions that it left, if it holds.
	after Definitions
}

// judge gives the verdict on each step. It undoes them on paper, from the last to the first.
func judge(steps []Step, now Definitions) []verdict {
	then := now.of(objectsOf(steps))
	dropped := map[string]bool{}
	verdicts := make([]verdict, len(steps))
	for i, step := range slices.Backward(steps) {
		e := effect{objects: step.Statement.Objects, before: step.Before, after: step.After}
		if !step.Finished {
			e.after = then.of(e.objects)
		}
		if !step.Finished && e.after.equal(e.before) || !e.showsIn(then) {
			continue
		}
		remains := func(object string) bool { return !dropped[object] || now[object] != nil }
		scratch := len(e.before) == 0 && len(e.after) > 0 && !slices.ContainsFunc(e.objects, remains)
		verdicts[i] = verdict{holds: true, shows: e.showsIn(now), scratch: scratch, after: e.after}
		for object := range e.before {
			dropped[object] = dropped[object] || len(e.after) == 0
		}
		e.undoIn(then)
	}
	return verdicts
}

func objectsOf(steps []Step) []string {
	var objects []string
	for _, step := range steps {
		objects = append(objects, step.Statement.Objects...)
	}
	slices.Sort(objects)
	return slices.Compact(objects)
}
