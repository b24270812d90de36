package shape

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// Column is a column of a Table.
type Column struct {
	ID   schema.ColumnID `json:"id"`
	Name string          `json:"name"`
	Type
	NotNull       bool `json:"not_null,omitempty"`
	Generated     bool `json:"generated,omitempty"`
	AutoIncrement bool `json:"auto_increment,omitempty"`
}

// Dialect is how a statement is to be read.
type Dialect struct {
	syntax.Mode
	// Strict says that a statement fails rather than put a value in place of NULL.
	Strict bool
	// PlainTimestamps says that a TIMESTAMP gets no attribute that was not written.
	PlainTimestamps bool
}

// definition is a column as a statement gives it.
type definition struct {
	Column
	// fallback is its DEFAULT clause.
	fallback   syntax.Tokens
	primary    bool
	compressed bool
	references syntax.Tokens
	// first and after move it.
	first bool
	after string
	// puzzle is the first thing that was not understood.
	puzzle string
}

var synonyms = map[string]string{
	"bool": "tinyint", "boolean": "tinyint", "int1": "tinyint", "int2": "smallint", "int3": "mediumint", "middleint": "mediumint",
	"integer": "int", "int4": "int", "int8": "bigint", "serial": "bigint", "dec": "decimal", "numeric": "decimal", "fixed": "decimal",
	"float4": "float", "float8": "double", "real": "double", "character": "char", "nchar": "char", "nvarchar": "varchar",
	"geometrycollection": "geomcollection",
}

// attributes are the words that end a DEFAULT clause.
var attributes = []string{
	"NOT", "NULL", "DEFAULT", "ON", "AUTO_INCREMENT", "UNIQUE", "PRIMARY", "KEY", "COMMENT", "COLLATE", "VISIBLE", "INVISIBLE", "CHECK",
	"CONSTRAINT", "REFERENCES", "COLUMN_FORMAT", "STORAGE", "SRID", "FIRST", "AFTER", "SERIAL",
}

// parseColumn parses a name and what follows it. Strings take the charset unless they name one.
func parseColumn(ts syntax.Tokens, charset string, d Dialect) definition {
	c := definition{Column: Column{Name: ts.At(0).Value()}}
	rest := c.parseType(ts.From(1), d)
	saysNull := false
	for len(rest) > 0 {
		saysNull = saysNull || rest.HasPrefix("NULL")
		rest = c.parseAttribute(rest)
	}
	if c.Base == "timestamp" && !d.PlainTimestamps && !saysNull && (!c.NotNull || c.fallback == nil) {
		c.puzzled("a TIMESTAMP's implicit attributes")
	}
	if c.Base == "json" && d.MariaDB {
		c.Base, c.Charset = "longtext", "utf8mb4"
	}
	c.resolve(charset)
	return c
}

func (c *definition) puzzled(what string) { c.puzzle = cmp.Or(c.puzzle, what) }

func (c *definition) parseType(ts syntax.Tokens, d Dialect) syntax.Tokens {
	if ts.At(0).IsAny("NATIONAL", "NCHAR", "NVARCHAR") {
		ts, c.Charset = ts.Skip("NATIONAL"), "utf8mb3"
	}
	word := strings.ToLower(ts.At(0).Text)
	c.Base, ts = cmp.Or(synonyms[word], word), ts.From(1).Skip("PRECISION")
	if c.Base == "char" && ts.At(0).IsAny("VARYING", "VARCHAR") {
		c.Base, ts = "varchar", ts[1:]
	}
	if word == "serial" {
		c.Unsigned = true
		c.NotNull = true
		c.AutoIncrement = true
	}
	var arguments []syntax.Tokens
	if ts.HasPrefix("(") {
		var inside syntax.Tokens
		inside, ts = ts.Parenthesised()
		arguments = inside.List()
	}
	numbers := make([]int, 2)
	for i, argument := range arguments {
		if c.Family() == Enum {
			if len(argument) != 1 || argument[0].Kind != syntax.String {
				c.puzzled("a label that is not a plain string")
				c.Labels = append(c.Labels, argument.String())
			} else {
				c.Labels = append(c.Labels, strings.ToValidUTF8(strings.TrimRight(argument[0].Unescaped(d.Mode), " "), "?"))
			}
		} else if i < len(numbers) {
			numbers[i], _ = strconv.Atoi(argument.String()) // the server has accepted it
		}
	}
	c.setSizes(len(arguments), numbers[0], numbers[1])
	return ts
}

func (c *definition) setSizes(given, first, second int) {
	const floatBits = 24
	switch c.Family() {
	case Decimal:
		c.Size, c.Scale = cmp.Or(first, 10), second
	case Float:
		if given == 2 {
			c.Size, c.Scale = first, second
		} else if first > floatBits {
			c.Base = "double"
		}
	case Date, Time:
		c.Scale = first
	case Bit, Text, Bytes:
		c.Size = first
		if given == 0 && c.LengthBytes() == 0 {
			c.Size = 1
		}
	case Year:
		if first == 2 {
			c.Base = "year(2)"
		}
	case Unknown:
		c.puzzled("the type " + c.Base)
	default:
	}
}

// parseAttribute reads one attribute, and returns the rest.
func (c *definition) parseAttribute(ts syntax.Tokens) syntax.Tokens {
	word, rest := ts[0], ts[1:]
	switch {
	case ts.HasPrefix("NOT", "NULL"):
		c.NotNull = true
		return rest[1:]
	case word.Is("NULL"):
		c.NotNull = false
	case word.IsAny("UNSIGNED", "ZEROFILL"):
		c.Unsigned = c.Family() != Year
	case word.Is("AUTO_INCREMENT"), ts.HasPrefix("SERIAL", "DEFAULT", "VALUE"):
		c.AutoIncrement, c.NotNull = true, true
		return rest.Skip("DEFAULT", "VALUE")
	case word.IsAny("PRIMARY", "KEY"):
		c.primary, c.NotNull = true, true
	case word.Is("UNIQUE"):
		return rest.Skip("KEY")
	case word.IsAny("CHARSET", "CHARACTER", "CHAR"):
		rest = rest.Skip("SET")
		c.Charset = charsetNamed(rest.At(0))
		return rest.From(1)
	case word.Is("COLLATE"):
		c.Charset = cmp.Or(charsetOfCollation(rest.At(0)), c.Charset)
		return rest.From(1)
	case word.Is("DEFAULT"):
		c.fallback, rest = expression(rest)
	case ts.HasPrefix("ON", "UPDATE"):
		_, rest = expression(rest[1:])
	case word.IsAny("AS", "CHECK") && rest.HasPrefix("("):
		c.Generated = c.Generated || word.Is("AS")
		_, rest = rest.Parenthesised()
	case word.Is("REFERENCES"):
		end := max(ts.Find("FIRST"), ts.Find("AFTER"))
		if end < 0 {
			end = len(ts)
		}
		c.references, rest = ts[:end], ts[end:]
	case word.Is("FIRST"):
		c.first = true
	case word.Is("AFTER"):
		c.after = rest.At(0).Value()
		return rest.From(1)
	case word.Is("COMPRESSED"):
		c.compressed = true
		c.puzzled("COMPRESSED")
	case word.IsAny("COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID"), word.Is("CONSTRAINT") && !rest.HasPrefix("CHECK"), ts.HasPrefix("NOT", "ENFORCED"):
		return rest.From(1)
	case !word.IsAny("SIGNED", "BINARY", "GENERATED", "ALWAYS", "VIRTUAL", "STORED", "PERSISTENT", "VISIBLE", "INVISIBLE", "CONSTRAINT", "ENFORCED"):
		if word.Kind == syntax.String { // it may be a secret
			word.Text = "a string"
		}
		c.puzzled(fmt.Sprintf("%s in column %s", word.Text, c.Name))
	}
	return rest
}

// expression splits tokens at the first attribute after their start.
func expression(ts syntax.Tokens) (value, rest syntax.Tokens) {
	end := len(ts)
	for _, word := range attributes {
		if at := ts.Find(word); at > 0 {
			end = min(end, at)
		} else if at == 0 {
			return ts[:1], ts[1:]
		}
	}
	return ts[:end], ts[end:]
}

// resolve settles what depends on the character set.
func (c *definition) resolve(charset string) {
	if family := c.Family(); family != Text && family != Enum {
		c.Charset = ""
	} else if c.Charset = cmp.Or(c.Charset, charset); c.Charset == "binary" && family == Text {
		c.Base, c.Charset = strings.NewReplacer("char", "binary", "text", "blob").Replace(c.Base), ""
	}
	if c.LengthBytes() > 0 && c.Size > 0 {
		kinds := blobs
		if c.Family() == Text {
			kinds = texts
		}
		c.Base, c.Size = longFor(kinds, c.Size*c.CharBytes()), 0
	}
}

// Charset gives a character set's name in one spelling.
func Charset(name string) string {
	name = strings.ToLower(name)
	if name == "utf8" {
		return "utf8mb3"
	}
	return name
}

func charsetNamed(t syntax.Token) string { return Charset(t.Value()) }

// charsetOfCollation returns "" for a collation that fits several.
func charsetOfCollation(t syntax.Token) string {
	name, _, _ := strings.Cut(charsetNamed(t), "_")
	if name == "default" || strings.HasPrefix(name, "uca") {
		return ""
	}
	return Charset(name)
}
