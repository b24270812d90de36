package script

import (
	"errors"
	"strings"
	"unicode/utf8"

	"instep/internal/mysql/syntax"
)

// textCheck tells a file that means to hold bytes which are not UTF-8 from one that was saved in the wrong encoding.
type textCheck struct {
	// namesCharset says that the file has had a SET NAMES, as every dump has. Its rows may then hold binary values as they are.
	namesCharset bool
}

// check is given each statement of a file.
func (c *textCheck) check(p Part, ts syntax.Tokens) error {
	c.namesCharset = c.namesCharset || ts.HasPrefix("SET") && ts.Contains("NAMES", "CHARACTER", "CHARSET", "character_set_client")
	if utf8.ValidString(p.SQL) {
		return nil
	}
	anyBytes := p.mode.Charset != "" || c.namesCharset && ts.At(0).IsAny("INSERT", "REPLACE")
	for i, t := range ts {
		introduced := ts.At(i-1).Kind == syntax.Word && strings.HasPrefix(ts.At(i-1).Text, "_") // as by _binary
		switch {
		case utf8.ValidString(t.Text), t.Kind == syntax.String && (anyBytes || introduced):
		case p.mode.Charset != "":
			return errors.New("a name in this statement is not UTF-8, and instep takes other character sets only in strings\n" +
				"  convert the file to UTF-8 and SET NAMES utf8mb4, or give mysqldump --default-character-set=utf8mb4")
		default:
			return errors.New("this statement is not UTF-8 text\n  save the file as UTF-8, or begin it with a SET NAMES for its character set")
		}
	}
	return nil
}
