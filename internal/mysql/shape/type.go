// Package shape works out a MySQL or MariaDB table's columns, key and cascades from SHOW CREATE TABLE,
// and follows them through ALTER TABLE without asking the server, whose catalog may be far ahead.
//
// It never guesses: where it does not understand a clause, the Outcome says that it is unsure.
package shape

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"instep/internal/schema"
)

// Type is a column's type, with synonyms resolved and display widths left out.
type Type struct {
	Base string `json:"base"`
	// Size is a length or a precision, and Scale the digits after the point, of numbers and times.
	Size     int      `json:"size,omitempty"`
	Scale    int      `json:"scale,omitempty"`
	Unsigned bool     `json:"unsigned,omitempty"`
	Charset  string   `json:"charset,omitempty"`
	Labels   []string `json:"labels,omitempty"`
}

// Family groups the types that are stored alike.
type Family uint8

// The families.
const (
	Unknown Family = iota
	Integer
	Decimal
	Float
	Bit
	Year
	Date // DATE, DATETIME and TIMESTAMP
	Time
	Text
	Bytes
	Enum // and SET
	JSON
	Opaque // geometry and vectors
	Fixed  // MariaDB's UUID, INET4 and INET6
)

var (
	integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
	dateKinds   = map[string]schema.Kind{"date": schema.Date, "datetime": schema.Timestamp, "timestamp": schema.Instant}
	// The long types, each with one more byte for its length than the one before.
	texts = []string{"tinytext", "text", "mediumtext", "longtext"}
	blobs = []string{"tinyblob", "blob", "mediumblob", "longblob"}
	// charBytes are the most bytes that a character takes, where that is not 1.
	charBytes = map[string]int{
		"utf8mb4": 4, "utf16": 4, "utf16le": 4, "utf32": 4, "gb18030": 4, "utf8mb3": 3, "ujis": 3, "eucjpms": 3,
		"ucs2": 2, "big5": 2, "sjis": 2, "cp932": 2, "euckr": 2, "gb2312": 2, "gbk": 2,
	}
)

// Family returns the type's family.
func (t Type) Family() Family {
	switch t.Base {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		return Integer
	case "decimal":
		return Decimal
	case "float", "double":
		return Float
	case "bit":
		return Bit
	case "year":
		return Year
	case "date", "datetime", "timestamp":
		return Date
	case "time":
		return Time
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		return Text
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return Bytes
	case "enum", "set":
		return Enum
	case "json":
		return JSON
	case "geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geomcollection", "vector":
		return Opaque
	case "uuid", "inet4", "inet6":
		return Fixed
	}
	return Unknown
}

// Bits is the size of an integer as it is stored.
func (t Type) Bits() int { return integerBits[t.Base] }

// LengthBytes is the size of the length of a TEXT or BLOB of any kind, and otherwise 0.
func (t Type) LengthBytes() int {
	return 1 + max(slices.Index(texts, t.Base), slices.Index(blobs, t.Base))
}

// CharBytes is the most bytes that a character takes.
func (t Type) CharBytes() int { return cmp.Or(charBytes[t.Charset], 1) }

// MaxBytes is the most bytes that a string takes.
func (t Type) MaxBytes() int {
	if n := t.LengthBytes(); n > 0 {
		return 1<<(8*n) - 1
	}
	return t.Size * t.CharBytes()
}

// longFor returns the smallest of the long types that has room for so many bytes.
func longFor(kinds []string, bytes int) string {
	for i, base := range kinds {
		if bytes < 1<<(8*(i+1)) {
			return base
		}
	}
	return kinds[len(kinds)-1]
}

// Equal reports whether two types are the same in every respect.
func (t Type) Equal(o Type) bool {
	return t.Base == o.Base && t.Size == o.Size && t.Scale == o.Scale && t.Unsigned == o.Unsigned &&
		t.Charset == o.Charset && slices.Equal(t.Labels, o.Labels)
}

// String spells the type as the server does, without its character set.
func (t Type) String() string {
	text := t.Base
	switch family := t.Family(); {
	case family == Enum:
		quoted := make([]string, len(t.Labels))
		for i, label := range t.Labels {
			quoted[i] = "'" + strings.ReplaceAll(label, "'", "''") + "'"
		}
		text += "(" + strings.Join(quoted, ",") + ")"
	case family == Decimal, family == Float && t.Size > 0:
		text += fmt.Sprintf("(%d,%d)", t.Size, t.Scale)
	case t.Scale > 0:
		text += fmt.Sprintf("(%d)", t.Scale)
	case t.Size > 0, (family == Text || family == Bytes) && t.LengthBytes() == 0:
		text += fmt.Sprintf("(%d)", t.Size)
	}
	if t.Unsigned {
		text += " unsigned"
	}
	return text
}

// Logical is the type in which values are copied.
func (t Type) Logical() schema.Type {
	switch t.Family() {
	case Integer:
		logical := schema.Type{Kind: schema.Int, Size: t.Bits()}
		if t.Unsigned {
			logical.Kind = schema.Uint
		}
		if t.Base == "mediumint" {
			logical.Size = 32
		}
		return logical
	case Decimal:
		return schema.Type{Kind: schema.Decimal, Size: t.Size, Scale: t.Scale}
	case Float:
		if t.Base == "float" {
			return schema.Type{Kind: schema.Float, Size: 32}
		}
		return schema.Type{Kind: schema.Float, Size: 64}
	case Bit:
		return schema.Type{Kind: schema.Uint, Size: 64}
	case Year:
		return schema.Type{Kind: schema.Uint, Size: 16}
	case Date:
		return schema.Type{Kind: dateKinds[t.Base], Size: t.Scale}
	case Text, Enum:
		return schema.Type{Kind: schema.Text, Size: t.Size}
	case Bytes, Opaque:
		return schema.Type{Kind: schema.Bytes}
	default:
		if t.Base == "uuid" {
			return schema.Type{Kind: schema.UUID}
		}
		return schema.Type{Kind: schema.Printed}
	}
}

// form stays the same for as long as a value that is kept is printed in the same way.
func (t Type) form() string {
	switch t.Family() {
	case Integer, Text, Bytes, Enum:
		return string(t.Logical().Kind)
	default:
		return fmt.Sprintf("%s %d", t.Base, t.Scale)
	}
}

// keeps reports whether a conversion leaves every value as it reads, whatever the sql_mode.
func keeps(from, to Type) bool {
	switch family := from.Family(); {
	case from.Equal(to):
		return true
	case family != to.Family() || from.Charset != to.Charset && to.Charset != "utf8mb4" || to.Unsigned && !from.Unsigned:
		return false
	case family == Integer:
		return from.Unsigned == to.Unsigned && to.Bits() >= from.Bits()
	case family == Decimal:
		return to.Scale >= from.Scale && to.Size-to.Scale >= from.Size-from.Scale
	case family == Float:
		return to.Size == 0 && (to.Base == "double" || from.Base == "float")
	case family == Bit, family == Date, family == Time:
		return to.Base == from.Base && to.Size >= from.Size && to.Scale >= from.Scale
	case family == Text, family == Bytes:
		return keepsStrings(from, to)
	case family == Enum:
		return to.Base == from.Base && keepsLabels(from, to)
	}
	return false
}

func keepsStrings(from, to Type) bool {
	switch {
	case to.Base == "binary", to.Base == "char" && from.Base != "char": // one pads and the other strips
		return false
	case to.LengthBytes() == 0:
		return from.LengthBytes() == 0 && to.Size >= from.Size
	case from.Charset == to.Charset || from.Charset == "utf8mb3":
		return to.MaxBytes() >= from.MaxBytes()
	}
	return to.MaxBytes() >= min(from.MaxBytes()*to.CharBytes(), math.MaxUint32)
}

// readsAlikeIn reports whether the bytes of the labels, if there are any, mean the same in another character set.
func (t Type) readsAlikeIn(charset string) bool {
	if t.Labels == nil || t.Charset == charset || t.Charset == "utf8mb3" && charset == "utf8mb4" {
		return true
	}
	notASCII := []string{"ucs2", "utf16", "utf16le", "utf32", "swe7"}
	if slices.Contains(notASCII, t.Charset) || slices.Contains(notASCII, charset) {
		return false
	}
	return !slices.ContainsFunc(t.Labels, func(label string) bool {
		// The catalog prints bytes that are no text in hex, as a question mark, or not at all.
		return label == "" || strings.HasPrefix(label, "x'") || strings.ContainsFunc(label, func(r rune) bool { return r > unicode.MaxASCII || r == '?' })
	})
}

// canStoreLabels reports whether the character set surely has the labels' characters. The server replaces any other.
func (t Type) canStoreLabels() bool {
	return t.Charset == "utf8mb4" || !strings.ContainsFunc(strings.Join(t.Labels, ""), func(r rune) bool {
		return r > unicode.MaxASCII && (t.Charset != "utf8mb3" || r > 0xffff) && (t.Charset != "latin1" || r < 0xa0 || r > unicode.MaxLatin1)
	})
}

// keepsLabels relies on ALTER TABLE carrying values over by label. A SET prints in its labels' order.
func keepsLabels(from, to Type) bool {
	last := -1
	for _, label := range from.Labels {
		at := slices.Index(to.Labels, label)
		// The catalog prints a question mark for a character of four bytes.
		if at < 0 || at < last && from.Base == "set" || strings.Contains(label, "?") {
			return false
		}
		last = at
	}
	return true
}
