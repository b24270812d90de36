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
	ID            schema.ColumnID `json:"id"`
	Name          string          `json:"name"`
	Type                          // flattened in JSON
	NotNull       bool            `json:"not_null,omitempty"`
	Generated     bool            `json:"generated,omitempty"`
	AutoIncrement bool            `json:"auto_increment,omitempty"`
}

// Dialect is how a statement is to be read.
type Dialect struct {
	Mode syntax.Mode
	// Strict says that a statement fails rather than put a value in place of NULL.
	Strict bool
	// PlainTimestamps says that a TIMESTAMP gets no attribute that was not written.
	PlainTimestamps bool
}

// definition is a column as a statement gives it.
type definition struct {
	column Column
	// defaultClause is what follows the word DEFAULT.
	defaultClause syntax.Tokens
	primary       bool
	compressed    bool
	references    syntax.Tokens
	// first and after move it.
	first bool
	after string
	// unclear is the first thing that was not understood.
	unclear string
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
	def := definition{column: Column{Name: ts.At(0).Value()}}
	rest := def.parseType(ts.From(1), d)
	saysNull := false
	for len(rest) > 0 {
		saysNull = saysNull || rest.HasPrefix("NULL")
		rest = def.parseAttribute(rest)
	}
	if def.column.Base == "timestamp" && !d.PlainTimestamps && !saysNull && (!def.column.NotNull || def.defaultClause == nil) {
		def.markUnclear("a TIMESTAMP's implicit attributes")
	}
	if def.column.Base == "json" && d.Mode.MariaDB {
		def.column.Base = "longtext"
		def.column.Charset = "utf8mb4"
	}
	def.column.resolveCharset(charset)
	return def
}

func (def *definition) markUnclear(what string) { def.unclear = cmp.Or(def.unclear, what) }

func (def *definition) parseType(ts syntax.Tokens, d Dialect) syntax.Tokens {
	if ts.At(0).IsAny("NATIONAL", "NCHAR", "NVARCHAR") {
		def.column.Charset = "utf8mb3"
		ts = ts.Skip("NATIONAL")
	}
	word := strings.ToLower(ts.At(0).Text)
	def.column.Base = cmp.Or(synonyms[word], word)
	ts = ts.From(1).Skip("PRECISION")
	if def.column.Base == "char" && ts.At(0).IsAny("VARYING", "VARCHAR") {
		def.column.Base = "varchar"
		ts = ts[1:]
	}
	if word == "serial" {
		def.column.Unsigned = true
		def.column.NotNull = true
		def.column.AutoIncrement = true
	}
	var arguments []syntax.Tokens
	if ts.HasPrefix("(") {
		var inside syntax.Tokens
		inside, ts = ts.Parenthesised()
		arguments = inside.List()
	}
	numbers := make([]int, 2)
	for i, argument := range arguments {
		if def.column.Family() == Enum {
			def.addLabel(argument, d)
		} else if i < len(numbers) {
			numbers[i], _ = strconv.Atoi(argument.String()) // the server has accepted it
		}
	}
	def.setSizes(len(arguments), numbers[0], numbers[1])
	return ts
}

func (def *definition) addLabel(argument syntax.Tokens, d Dialect) {
	if len(argument) != 1 || argument[0].Kind != syntax.String {
		def.markUnclear("a label that is not a plain string")
		def.column.Labels = append(def.column.Labels, argument.String())
		return
	}
	label := strings.TrimRight(argument[0].Unescaped(d.Mode), " ")
	def.column.Labels = append(def.column.Labels, strings.ToValidUTF8(label, "?"))
}

func (def *definition) setSizes(given, first, second int) {
	const floatBits = 24
	switch def.column.Family() {
	case Decimal:
		def.column.Size, def.column.Scale = cmp.Or(first, 10), second
	case Float:
		if given == 2 {
			def.column.Size, def.column.Scale = first, second
		} else if first > floatBits {
			def.column.Base = "double"
		}
	case Date, Time:
		def.column.Scale = first
	case Bit, Text, Bytes:
		def.column.Size = first
		if given == 0 && def.column.LengthBytes() == 0 {
			def.column.Size = 1
		}
	case Year:
		if first == 2 {
			def.column.Base = "year(2)"
		}
	case Unknown:
		def.markUnclear("the type " + def.column.Base)
	default:
	}
}

// parseAttribute reads one attribute, and returns the rest.
func (def *definition) parseAttribute(ts syntax.Tokens) syntax.Tokens {
	word, rest := ts[0], ts[1:]
	switch {
	case ts.HasPrefix("NOT", "NULL"):
		def.column.NotNull = true
		return rest[1:]
	case word.Is("NULL"):
		def.column.NotNull = false
	case word.IsAny("UNSIGNED", "ZEROFILL"):
		def.column.Unsigned = def.column.Family() != Year
	case word.Is("AUTO_INCREMENT"), ts.HasPrefix("SERIAL", "DEFAULT", "VALUE"):
		def.column.AutoIncrement = true
		def.column.NotNull = true
		return rest.Skip("DEFAULT", "VALUE")
	case word.IsAny("PRIMARY", "KEY"):
		def.primary = true
		def.column.NotNull = true
	case word.Is("UNIQUE"):
		return rest.Skip("KEY")
	case word.IsAny("CHARSET", "CHARACTER", "CHAR"):
		rest = rest.Skip("SET")
		def.column.Charset = charsetNamed(rest.At(0))
		return rest.From(1)
	case word.Is("COLLATE"):
		def.column.Charset = cmp.Or(charsetOfCollation(rest.At(0)), def.column.Charset)
		return rest.From(1)
	case word.Is("DEFAULT"):
		def.defaultClause, rest = expression(rest)
	case ts.HasPrefix("ON", "UPDATE"):
		_, rest = expression(rest[1:])
	case word.IsAny("AS", "CHECK") && rest.HasPrefix("("):
		def.column.Generated = def.column.Generated || word.Is("AS")
		_, rest = rest.Parenthesised()
	case word.Is("REFERENCES"):
		end := max(ts.Find("FIRST"), ts.Find("AFTER"))
		if end < 0 {
			end = len(ts)
		}
		def.references, rest = ts[:end], ts[end:]
	case word.Is("FIRST"):
		def.first = true
	case word.Is("AFTER"):
		def.after = rest.At(0).Value()
		return rest.From(1)
	case word.Is("COMPRESSED"):
		def.compressed = true
		def.markUnclear("COMPRESSED")
	case word.IsAny("COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID"), word.Is("CONSTRAINT") && !rest.HasPrefix("CHECK"),
		ts.HasPrefix("NOT", "ENFORCED"):
		return rest.From(1)
	case !word.IsAny("SIGNED", "BINARY", "GENERATED", "ALWAYS", "VIRTUAL", "STORED", "PERSISTENT", "VISIBLE", "INVISIBLE", "CONSTRAINT", "ENFORCED"):
		if word.Kind == syntax.String { // it may be a secret
			word.Text = "a string"
		}
		def.markUnclear(fmt.Sprintf("%s in column %s", word.Text, def.column.Name))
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

// resolveCharset gives a string the table's character set unless it has its own, and then the type that the server makes of it.
func (t *Type) resolveCharset(tableCharset string) {
	t.Charset = cmp.Or(t.Charset, tableCharset)
	switch family := t.Family(); {
	case family != Text && family != Enum:
		t.Charset = ""
	case family == Text && t.Charset == "binary":
		t.Base = strings.NewReplacer("char", "binary", "text", "blob").Replace(t.Base)
		t.Charset = ""
	}
	if t.LengthBytes() > 0 && t.Size > 0 {
		kinds := blobs
		if t.Family() == Text {
			kinds = texts
		}
		t.Base = longFor(kinds, t.Size*t.CharBytes())
		t.Size = 0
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
