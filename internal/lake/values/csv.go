package values

import (
	"bytes"
	"slices"
	"unicode"

	"instep/internal/schema"
)

// AppendGuardedCSV is AppendCSV for a spreadsheet. Text that one would run as a formula gets an apostrophe before it.
func AppendGuardedCSV(to []byte, t schema.Type, v schema.Value) []byte {
	isText := t.Kind == schema.Text || t.Kind == schema.Printed || t.Kind == schema.Bytes
	if v == nil || !isText && !t.Array {
		return AppendCSV(to, t, v)
	}
	start := len(to)
	to = AppendText(to, t, v)
	if isFormula(to[start:]) {
		to = slices.Insert(to, start, '\'')
	}
	// Spreadsheets also divide fields at semicolons and tabs, and what follows one could be a formula.
	return quoteField(to, start, csvSpecials+";\t")
}

// formulaSigns begin a formula. East Asian spreadsheets take the wide forms too.
const formulaSigns = "=+-@＝＋－＠"

func isFormula(field []byte) bool {
	return bytes.IndexAny(bytes.TrimLeftFunc(field, isBlank), formulaSigns) == 0
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }

const csvSpecials = "\",\r\n"

// AppendCSV appends a field as Postgres writes one: nothing for NULL, and "" for empty text.
func AppendCSV(to []byte, t schema.Type, v schema.Value) []byte {
	if v == nil {
		return to
	}
	return quoteField(AppendText(to, t, v), len(to), csvSpecials)
}

// quoteField puts the end of a line in quotes, if it is empty or has one of some characters.
func quoteField(line []byte, start int, specials string) []byte {
	if len(line) > start && !bytes.ContainsAny(line[start:], specials) {
		return line
	}
	escaped := bytes.ReplaceAll(line[start:], []byte(`"`), []byte(`""`))
	line = append(line[:start], '"')
	line = append(line, escaped...)
	return append(line, '"')
}
