package syntax

import (
	"fmt"
	"strings"
)

// converted is a file as the grammar and instep's sessions read it: in UTF-8, with standard strings,
// and without rows and psql's commands. Every line keeps its number.
type converted struct {
	text strings.Builder
	line int // the one on which text ends
	// extras are in order, for the statements that have any.
	extras []extra
	// written gives the tokens that conversion has changed, by their offsets in text.
	written map[int32]string
	// open says that the file ends inside a quote, a block comment or a BEGIN ATOMIC body.
	open bool
}

// extra is what the converted text does not show of the statement between two of its offsets.
type extra struct {
	start, end int32
	reading    reading
	rows       *Rows
}

// converter goes through a file, one statement at a time.
type converter struct {
	rest string
	// now differs from lasting, which outlasts the transaction, after a SET LOCAL.
	now, lasting reading
	out          *converted
}

// convert converts a file that begins under a reading, and returns the reading that it leaves. An error begins with the line's number.
func convert(text string, from reading) (*converted, reading, error) {
	c := &converter{rest: text, now: from, lasting: from, out: &converted{line: 1, written: map[int32]string{}}}
	for c.rest != "" {
		if err := c.next(); err != nil {
			return nil, from, fmt.Errorf("%d: %w", c.out.line, err)
		}
	}
	return c.out, c.lasting, nil
}

func (c *converter) next() error {
	p := cutPiece(c.rest, c.now.backslashEscapes)
	text := c.rest[:p.length]
	c.rest = c.rest[p.length:]
	c.out.open = p.open
	if p.skipped {
		return c.write(text[:p.code])
	}
	e := extra{start: c.out.end(), reading: c.now}
	if err := c.writeStatement(text, p.escaped); err != nil {
		return err
	}
	e.end = c.out.end()
	st, found := c.parseIfNeeded(p, c.out.text.String()[e.start:])
	var err error
	switch {
	case !found:
	case st.copiesFromClient():
		e.rows, err = c.readRows(st)
	default:
		err = c.follow(st)
	}
	if e.rows != nil || e.reading != (reading{}) {
		c.out.extras = append(c.out.extras, e)
	}
	return err
}

// parseIfNeeded parses a statement that may bear on how the rest is read. The parse of the whole file reports an error in it.
func (c *converter) parseIfNeeded(p piece, sql string) (st Statement, found bool) {
	endsLocal := c.now != c.lasting && p.begins("commit", "end")
	if setsConfig := p.begins("select") && p.has("set_config"); !endsLocal && !setsConfig && !p.begins("copy", "set", "reset") {
		return st, false
	}
	node, err := parseOne(sql)
	return Statement{Node: node}, err == nil
}

// follow takes up the reading that a statement leaves.
func (c *converter) follow(st Statement) (err error) {
	if st.Kind() == Commit {
		c.now = c.lasting
	}
	change, found := st.readingChange()
	if !found {
		return nil
	}
	c.now, err = c.now.after(change)
	if err == nil && !st.Local() {
		c.lasting, err = c.lasting.after(change)
	}
	return err
}

// readRows takes the rows that follow a COPY, and leaves their line ends.
func (c *converter) readRows(st Statement) (*Rows, error) {
	text, rest, err := cutRows(c.rest)
	if err != nil {
		return nil, err
	}
	rows := &Rows{Text: text, Line: c.out.line + 1}
	if st.copyOption("encoding") == "" { // or else the server converts them
		rows.Text, err = c.now.decode(text)
	}
	c.out.add(strings.Repeat("\n", 1+strings.Count(rows.Text, "\n")))
	c.rest = rest
	return rows, err
}

// writeStatement makes the plain strings at some offsets into E'...'.
func (c *converter) writeStatement(text string, escaped []int) error {
	done := 0
	for _, quote := range escaped {
		before := text[done:quote]
		national := strings.HasSuffix(strings.ToUpper(before), "N") && (len(before) == 1 || !isInWord(before[len(before)-2]))
		if err := c.write(before); err != nil {
			return err
		}
		if national { // N'...' is short for NCHAR '...'
			c.out.written[c.out.end()-1] = "N"
			c.out.add("CHAR")
		}
		if before != "" && isInWord(before[len(before)-1]) {
			c.out.add(" ")
		}
		literal := cutter{text: text, at: quote}
		literal.skipString(true)
		c.out.written[c.out.end()] = text[quote:literal.at]
		c.out.add("E")
		done = quote
	}
	return c.write(text[done:])
}

func (c *converter) write(text string) error {
	decoded, err := c.now.decode(text)
	c.out.add(decoded)
	return err
}

func (c *converted) add(text string) {
	c.text.WriteString(text)
	c.line += strings.Count(text, "\n")
}

func (c *converted) end() int32 { return int32(c.text.Len()) }

// extraAt returns that of the statement at an offset. The offsets must rise from call to call.
func (c *converted) extraAt(offset int32) extra {
	for len(c.extras) > 0 && c.extras[0].end <= offset {
		c.extras = c.extras[1:]
	}
	if len(c.extras) > 0 && c.extras[0].start <= offset {
		return c.extras[0]
	}
	return extra{}
}
