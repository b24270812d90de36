package history

import "fmt"

func (c *comparison) edited(m Migration, r Record) error {
	if r.Name != m.File {
		return fmt.Errorf("%s has version %s, which was applied from %s, with other contents\n  give the new file a version of its own", m.Source.Name, m.Version, r.Name)
	}
	advice := "restore the file, and put the change in a new one"
	if c.inTool(m.key()) {
		advice += "; if the database has the new text, run: " + c.store.ForgetSQL(r)
	}
	return fmt.Errorf("%s has been edited since it was applied: its checksum differs\n  %s", m.Source.Name, advice)
}

func (c *comparison) editedSinceTool(m Migration) error {
	return fmt.Errorf("%s has been edited since %s applied it: its checksum differs from the one in %s\n"+
		"  restore the file or, if the edit is harmless, pass --baseline %s once", m.Source.Name, c.status.table.Tool(), c.status.table.Name(), m.Version)
}

// contradiction is for a file that only instep has as applied, although the tool has gone past it.
func (c *comparison) contradiction(m Migration, r Record, later Migration) error {
	return fmt.Errorf("the histories contradict each other: instep has %s as applied, and %s has %s without it\n"+
		"  if it is in place, pass --baseline %s once; to run it again, first run: %s",
		m.File, c.status.table.Name(), later.File, m.Version, c.store.ForgetSQL(r))
}

// lateAndPassed is for a new file below the only version that the tool stores. The tool skips such a file,
// unless its user has gone down and up again to take it in.
func (c *comparison) lateAndPassed(m Migration) error {
	return fmt.Errorf("%s is new to instep, and %s is at the later version %s, so nothing shows whether %s has run it\n"+
		"  if it has, pass --baseline %s once; if not, apply it as a file first, or give it a higher version",
		m.Source.Name, c.status.table.Name(), c.status.tool.Through, c.status.table.Tool(), m.Version)
}
