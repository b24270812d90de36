package syntax

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v6"
	"golang.org/x/text/encoding/charmap"
)

// The settings that decide how a script's own text is read.
const (
	conformingStrings = "standard_conforming_strings"
	clientEncoding    = "client_encoding"
)

// reading is how text is read at one place in a script. The zero value is how all of instep's sessions
// read it, and how instep writes SQL. So the script's text is converted to that, and the sessions stay as they are.
type reading struct {
	// backslashEscapes says that standard_conforming_strings is off.
	backslashEscapes bool
	// encoding is the client_encoding as written, or "" for UTF-8.
	encoding string
}

// readingChange is a statement that sets or resets one of those settings.
type readingChange struct {
	name  string // "" for RESET ALL
	value string // "" for the default
}

func (s Statement) readingChange() (change readingChange, found bool) {
	set := s.Node.GetVariableSetStmt()
	if args := s.setConfig(); args != nil {
		change = readingChange{name: constantText(args[0]), value: constantText(args[1])}
	} else if len(set.GetArgs()) == 1 {
		change = readingChange{name: set.Name, value: constantText(set.Args[0])}
	} else {
		change = readingChange{name: set.GetName()}
	}
	change.name = strings.ToLower(change.name)
	return change, change.name == conformingStrings || change.name == clientEncoding || set.GetKind() == pg.VariableSetKind_VAR_RESET_ALL
}

func constantText(n *pg.Node) string {
	if number := n.GetAConst().GetIval(); number != nil {
		return fmt.Sprint(number.Ival)
	}
	return n.GetAConst().GetSval().GetSval()
}

// after returns the reading that follows a change.
func (r reading) after(change readingChange) (reading, error) {
	switch change.name {
	case clientEncoding:
		r.encoding = change.value
		if name := r.encodingName(); name == "utf8" || name == "unicode" || name == "sqlascii" { // the last converts nothing
			r.encoding = ""
		}
		return r, nil
	case conformingStrings:
		on, known := parseBoolean(cmp.Or(change.value, "on"))
		if !known {
			return r, fmt.Errorf("%s cannot be %q\n  write on or off", conformingStrings, change.value)
		}
		r.backslashEscapes = !on
		return r, nil
	}
	return reading{}, nil
}

// parseBoolean reads a setting as the server does, which takes any unambiguous start of a word.
func parseBoolean(text string) (value, known bool) {
	switch strings.ToLower(text) {
	case "on", "1", "t", "tr", "tru", "true", "y", "ye", "yes":
		return true, true
	case "of", "off", "0", "f", "fa", "fal", "fals", "false", "n", "no":
		return false, true
	}
	return false, false
}

// neutralSQL is what runs in place of the change, or "" if that runs as it is.
func (c readingChange) neutralSQL() string {
	switch {
	case c.value == "":
		return ""
	case c.name == clientEncoding:
		return "SET client_encoding = 'UTF8'"
	}
	return "SET standard_conforming_strings = on"
}

// charmaps are the server's single-byte encodings, by the names that pg_dump writes and their usual aliases.
var charmaps = map[string]*charmap.Charmap{
	"latin1": charmap.ISO8859_1, "latin2": charmap.ISO8859_2, "latin3": charmap.ISO8859_3, "latin4": charmap.ISO8859_4,
	"latin5": charmap.ISO8859_9, "latin6": charmap.ISO8859_10, "latin7": charmap.ISO8859_13, "latin8": charmap.ISO8859_14,
	"latin9": charmap.ISO8859_15, "latin10": charmap.ISO8859_16,
	"iso88591": charmap.ISO8859_1, "iso88592": charmap.ISO8859_2, "iso885915": charmap.ISO8859_15,
	"iso88595": charmap.ISO8859_5, "iso88596": charmap.ISO8859_6, "iso88597": charmap.ISO8859_7, "iso88598": charmap.ISO8859_8,
	"win1250": charmap.Windows1250, "win1251": charmap.Windows1251, "win1252": charmap.Windows1252,
	"win1253": charmap.Windows1253, "win1254": charmap.Windows1254, "win1255": charmap.Windows1255,
	"win1256": charmap.Windows1256, "win1257": charmap.Windows1257, "win1258": charmap.Windows1258,
	"win866": charmap.CodePage866, "win874": charmap.Windows874, "koi8r": charmap.KOI8R, "koi8u": charmap.KOI8U,
}

var withoutSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

func (r reading) encodingName() string {
	name := withoutSeparators.Replace(strings.ToLower(r.encoding))
	return strings.Replace(name, "windows", "win", 1)
}

// decode converts text to UTF-8. With an error it returns the text before the byte that it cannot read.
func (r reading) decode(text string) (string, error) {
	if r.encoding == "" {
		return validUTF8(text)
	}
	name := r.encodingName()
	table := charmaps[name]
	var decoded strings.Builder
	for _, b := range []byte(text) {
		switch {
		case b < utf8.RuneSelf:
			decoded.WriteByte(b)
		case table != nil && table.DecodeByte(b) != utf8.RuneError:
			decoded.WriteRune(table.DecodeByte(b))
		case table != nil && b < 0xa0 && !strings.HasPrefix(name, "win"): // the control characters of ISO 8859
			decoded.WriteRune(rune(b))
		default:
			return decoded.String(), fmt.Errorf("instep cannot read this line as %s, which the script has set as its client_encoding\n"+
				"  convert the file to UTF-8 and set UTF8, or give pg_dump --encoding=UTF8", r.encoding)
		}
	}
	return decoded.String(), nil
}

func validUTF8(text string) (string, error) {
	for at, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[at:], string(utf8.RuneError)) {
			return text[:at], fmt.Errorf("this line is not UTF-8 text\n  save the file as UTF-8, or have it SET %s", clientEncoding)
		}
	}
	return text, nil
}

// encode takes back decode.
func (r reading) encode(text string) string {
	if r.encoding == "" {
		return text
	}
	table := charmaps[r.encodingName()]
	if table == nil {
		return text
	}
	var encoded []byte
	for _, c := range text {
		b, found := table.EncodeRune(c)
		if !found {
			b = byte(c)
		}
		encoded = append(encoded, b)
	}
	return string(encoded)
}

// InTransaction gives the statement as one query for an open transaction. Code that it defines or
// runs has its strings read as the script has asked for.
func (s Statement) InTransaction() string {
	if !s.backslashEscapes || s.Kind() == Setting {
		return s.SQL
	}
	// The server reads a whole query before it runs any of it.
	return "SET LOCAL standard_conforming_strings = off; " + s.SQL + "\n; SET LOCAL standard_conforming_strings = on"
}
