package e2e

import (
	"fmt"
	"slices"
	"strings"
)

// historySources take the seeds by turns.
var historySources = []string{"postgres18", "mysql", "mariadb", "postgres15", "mysql-no-gtid"}

// author writes a history, which is a scenario in the commands of TestChaos.
type author struct {
	designer
	text    strings.Builder
	from    string
	tables  []*draft
	backups []string
	// running says that there is a run, and applying is the table that an apply is changing.
	running   bool
	applying  *draft
	restarted bool
}

// writeHistory depends on nothing but the seed.
func writeHistory(seed uint64) string {
	from := historySources[seed%uint64(len(historySources))]
	a := &author{from: from, designer: designer{dice: newDice(seed, 0, strings.HasPrefix(from, "postgres"))}}
	a.say("# From %s to every sink.", from)
	a.say("seed %d", seed)
	a.begin()
	for range a.between(3, 5) {
		a.say("")
		oneOf(a.dice, a.plainChanges, a.plainChanges, a.apply, a.apply, a.apply, a.mishap)()
		a.say("write %d", a.between(2, 15))
		if a.chance(15) {
			a.check()
		}
	}
	a.say("")
	if len(a.backups) > 0 {
		a.restore()
	}
	a.check()
	a.say("judge")
	return a.text.String()
}

func (a *author) say(format string, args ...any) { fmt.Fprintf(&a.text, format+"\n", args...) }

func scriptQuoted(statements ...string) string {
	return "'" + strings.ReplaceAll(strings.Join(statements, "; "), "'", "''") + "'"
}

// begin puts some of a Postgres source's tables in the schema shop, which has a subscriber.
func (a *author) begin() {
	schemas := []string{"", "", ""}
	if a.postgres {
		schemas = []string{"shop.", "public.", oneOf(a.dice, "shop.", "public.")}
		a.say("shared %s", scriptQuoted("CREATE TYPE shop.mood AS ENUM ('sad', 'glad')",
			"CREATE FUNCTION shop.bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.hits = NEW.hits + 1000; RETURN NEW; END'"))
	}
	a.tables = []*draft{{name: a.newName(schemas[0] + "t")}, {name: a.newName(schemas[1] + "t")}}
	switch n := a.IntN(100); {
	case n < 45:
		a.tables[map[bool]int{true: 0, false: 1}[schemas[2] == "shop."]].child = true
		a.tables = slices.Insert(a.tables, 0, &draft{name: schemas[2] + "t0", parent: true})
	case n < 75:
		a.tables = append(a.tables, &draft{name: a.newName(schemas[2] + "t"), keyless: true})
	}
	published := []string{"shop.ledger"}
	for _, t := range a.tables {
		if t.subscribed() {
			a.say("shared %s", scriptQuoted(a.create(t)...))
			published = append(published, t.name)
		} else {
			a.say("sql %s", scriptQuoted(a.create(t)...))
		}
		if a.postgres && !t.partitioned && a.chance(30) && !t.keyless { // which could not be rebuilt
			a.say("bloat %s", t.name)
		}
		a.say("fill %s %d", t.name, a.between(30, 150))
	}
	if a.postgres {
		a.say("subscribe '%s' %s", oneOf(a.dice, "TABLES IN SCHEMA shop", "TABLE "+strings.Join(published, ", ")), oneOf(a.dice, "binary=false", "binary=false", "binary=true"))
	}
	a.say("writers")
	a.startRun()
	if a.chance(40) {
		a.strikeRun(600)
	}
}

func (a *author) startRun() {
	if !a.running {
		a.say("run --chunk-rows=%d --load-rate=%d", oneOf(a.dice, 20, 50, 1000), oneOf(a.dice, 0, 0, 300))
	}
	a.running = true
}

// strikeRun kills the run or cuts it off, within so many packets.
func (a *author) strikeRun(packets int) {
	a.startRun()
	if a.chance(35) {
		a.say("cut run %d %s", a.between(1, packets), oneOf(a.dice, "0s", "0s", "400ms"))
		return
	}
	a.say("sigkill run %d", a.between(1, packets))
	a.running = false
	if a.chance(70) {
		a.startRun()
	}
}

func (a *author) check() {
	if a.chance(50) {
		a.say("catch-up")
		a.running = false
		return
	}
	a.startRun()
	a.say("settle")
	if a.chance(30) {
		a.say("verify")
	}
}

func (a *author) anyTable(suits func(*draft) bool) *draft {
	if tables := slices.DeleteFunc(slices.Clone(a.tables), func(t *draft) bool { return !suits(t) }); len(tables) > 0 {
		return oneOf(a.dice, tables...)
	}
	return nil
}

// update touches the rows that no writer does, and shows if it is run twice.
func (a *author) update(t *draft) string {
	a.names++
	return fmt.Sprintf("UPDATE %s SET hits = hits + %d WHERE id %% 4 = 3", t.name, a.names)
}

// conversion has the effect of an update, by an ALTER that keeps the type: no row is logged, and no
// definition differs. Where the server or apply would refuse that, it is an update.
func (a *author) conversion(t *draft) string {
	if !a.postgres || t.keyless || slices.ContainsFunc(t.fields, func(f field) bool { return f.generated }) {
		return a.update(t)
	}
	a.names++
	return fmt.Sprintf("ALTER TABLE %s ALTER hits TYPE int USING hits + (id %% 4 / 3) * %d", t.name, a.names)
}

func (a *author) rename(t *draft) string {
	old, bare := t.name, a.newName("t")
	t.name = old[:strings.IndexByte(old, '.')+1] + bare
	return "ALTER TABLE " + old + " RENAME TO " + bare
}

// plainChanges are made behind instep's back, so not to a table that has a subscriber.
func (a *author) plainChanges() {
	for range a.between(1, 3) {
		a.plainChange(a.anyTable(func(t *draft) bool { return !t.subscribed() }))
		if a.chance(40) {
			a.say("write %d", a.between(1, 6))
		}
	}
	for a.chance(55) {
		a.strikeRun(150)
	}
}

func (a *author) plainChange(t *draft) {
	other := a.anyTable(func(o *draft) bool { return o != t && !o.subscribed() && !o.parent })
	switch n := a.IntN(100); {
	case n < 8 && !t.parent:
		a.say("sql 'TRUNCATE %s'\nfill %[1]s %d", t.name, a.between(10, 60))
	case n < 16 && !t.parent:
		a.say("sql %s", scriptQuoted(a.rename(t)))
	case n < 24 && !t.parent && other != nil:
		a.exchange(t, other)
	case n < 32 && !t.parent:
		name := oneOf(a.dice, t.name, a.newName(strings.TrimRight(t.name, "0123456789")))
		drop := "DROP TABLE " + t.name
		*t = draft{name: name, keyless: a.chance(20)}
		a.say("sql %s\nfill %s %d", scriptQuoted(append([]string{drop}, a.create(t)...)...), t.name, a.between(10, 80))
	case n < 38 && a.postgres:
		slight := "ALTER TABLE " + t.name + " ALTER hits SET STATISTICS 50"
		a.say("sql %s", scriptQuoted(oneOf(a.dice, "VACUUM FULL "+t.name, "VACUUM FULL "+t.name, slight)))
	case n < 38:
		a.say("sql %s", scriptQuoted(oneOf(a.dice, "ALTER TABLE "+t.name+" FORCE", "FLUSH BINARY LOGS")))
	case n < 50: // on Postgres, in one transaction
		a.say("sql %s", scriptQuoted(a.update(t), a.alter(t), a.conversion(t), a.alter(t)))
	case n < 60:
		a.say("sql %s", scriptQuoted(a.update(t), a.alter(t), a.update(t), a.alter(t)))
	default:
		a.say("sql %s", scriptQuoted(a.alter(t)))
	}
}

// exchange gives each of two tables the other's name.
func (a *author) exchange(t, other *draft) {
	statement := fmt.Sprintf("RENAME TABLE %s TO spare, %s TO %[1]s, spare TO %[2]s", t.name, other.name)
	if a.postgres {
		statement = fmt.Sprintf("ALTER TABLE %s RENAME TO spare; ALTER TABLE %s RENAME TO %[1]s; ALTER TABLE spare RENAME TO %[2]s",
			strings.TrimPrefix(t.name, "public."), strings.TrimPrefix(other.name, "public."))
	}
	a.say("sql %s", scriptQuoted(statement))
	t.name, other.name = other.name, t.name
}

func (a *author) apply() {
	t := a.anyTable(func(t *draft) bool { return a.postgres || !t.keyless })
	if t == nil {
		return
	}
	a.applying = t
	defer func() { a.applying = nil }()
	flags := fmt.Sprint("--chunk-rows=", oneOf(a.dice, 20, 1000))
	rebuilds := !t.keyless && a.chance(60)
	if rebuilds {
		flags += " --rebuild"
	}
	if !a.postgres {
		flags += oneOf(a.dice, "", "", " --capture=triggers")
	}
	switch n := a.IntN(100); {
	case n < 7 && !t.keyless:
		// Only the rows that no writer touches break it.
		a.say("apply 'ALTER TABLE %s ADD COLUMN vain int DEFAULT 1, ADD CONSTRAINT %s CHECK (id %% 4 <> 3)' %s", t.name, a.newName("c"), flags)
		a.disturbApply()
		a.say("refused")
		return
	case n < 22 && rebuilds:
		a.hold(t, flags)
		return
	case n < 28 && !t.parent:
		a.say("apply %s", scriptQuoted(a.rename(t)))
	case n < 34 && len(a.tables) < 4:
		made := &draft{name: a.newName(strings.TrimRight(t.name, "0123456789"))}
		a.tables = append(a.tables, made)
		a.say("apply %s", scriptQuoted(a.create(made)...))
		defer a.say("fill %s %d", made.name, a.between(10, 60))
	case n < 70 && n >= 40 && a.postgres && !t.keyless:
		a.say("apply %s %s", scriptQuoted(a.wholeFile(t)...), flags)
	case n < 55:
		if a.postgres {
			flags += " --split"
		}
		between := a.update
		if n%2 == 0 {
			between = a.conversion
		}
		statements := []string{a.alter(t), between(t), a.alter(t)}
		if a.postgres && strings.Contains(statements[0], "DROP NOT NULL") && strings.Contains(statements[2], "SET NOT NULL") {
			a.say("apply %s", scriptQuoted(statements[0])) // --split refuses to let a NOT NULL lapse
			statements = statements[1:]
		}
		a.say("apply %s %s", scriptQuoted(statements...), flags)
	default:
		a.say("apply %s %s", scriptQuoted(a.alter(t)), flags)
	}
	a.disturbApply()
	a.say("applied")
	if a.chance(40) {
		a.strikeRun(60)
	}
}

// hold is aborted only without a subscriber, which may keep a wider type.
func (a *author) hold(t *draft, flags string) {
	before := *t
	before.fields = slices.Clone(t.fields)
	statements := []string{a.alter(t)}
	if a.postgres && !strings.Contains(statements[0], volatileSeven) && a.chance(50) {
		statements = append(statements, a.fileParts(t)...)
	}
	a.say("apply %s %s --hold\nholding\nwrite %d", scriptQuoted(statements...), flags, a.between(3, 15))
	if a.chance(50) {
		a.say("sigkill apply 1\nwrite %d\nagain\nholding", a.between(3, 15))
	}
	if a.chance(40) && !t.subscribed() {
		*t = before
		a.say("abort")
	} else {
		a.say("cutover\napplied")
	}
}

func (a *author) disturbApply() {
	for range oneOf(a.dice, 0, 1, 1, 2, 3) {
		packets := a.between(1, oneOf(a.dice, 120, 300, 600))
		switch n := a.IntN(100); {
		case n < 55:
			a.say("sigkill apply %d\nwrite %d\nagain", packets, a.between(1, 10))
		case n < 75:
			a.say("cut apply %d %s", packets, oneOf(a.dice, "0s", "0s", "400ms"))
		case n < 88 && !a.restarted:
			a.restart("apply", packets)
		default:
			a.strikeRun(100)
		}
	}
}

// restart comes at most once, since it costs more than all else.
func (a *author) restart(whose string, packets int) {
	a.restarted = true
	server := oneOf(a.dice, "source", "source", "postgres", "clickhouse")
	// A crash within a swap can leave a trigger or a foreign key wrong until apply is back, as failures.md says.
	t := a.applying
	fragile := t != nil && !a.postgres && server == "source" && (t.fires || t.parent || t.child)
	if fragile {
		a.say("pause")
	}
	a.say("restart %s %s %d", server, whose, packets)
}

func (a *author) mishap() {
	a.startRun()
	switch n := a.IntN(100); {
	case n < 30 && !a.restarted:
		if a.chance(60) {
			a.plainChange(a.anyTable(func(t *draft) bool { return !t.subscribed() }))
		}
		a.restart("run", a.between(1, 100))
	case n < 45:
		a.say("rival")
	case n < 60:
		a.say("freeze")
		a.plainChange(a.anyTable(func(t *draft) bool { return !t.subscribed() }))
		a.say("write %d\nthaw %d", a.between(1, 10), a.between(1, 400))
	case n < 68:
		a.say("resync %s", oneOf(a.dice, a.tables...).name)
	case len(a.backups) == 0:
		a.backups = append(a.backups, oneOf(a.dice, "mirror", "log"))
		a.say("backup %s", a.backups[0])
	default:
		a.restore()
	}
}

func (a *author) restore() {
	a.say("restore %s\nwrite %d", a.backups[0], a.between(2, 10))
	a.backups = nil
}
