package schema

// Kind is a family of types that share an encoding. The stream, the load and verify all use it, so
// equal values have equal bytes. Numbers are little-endian.
type Kind string

// The kinds, with their encodings and the meaning of Type.Size.
const (
	Bool      Kind = "bool"      // one byte, 0 or 1
	Int       Kind = "int"       // two's complement of Size bits
	Uint      Kind = "uint"      // Size bits
	Float     Kind = "float"     // IEEE 754 of Size bits
	Decimal   Kind = "decimal"   // Size digits, as two's complement of the value times 10^Scale
	Number    Kind = "number"    // a decimal of any length, as its shortest plain text; Size is 0 unless one was declared
	Date      Kind = "date"      // days since 1970, in 32 bits
	Timestamp Kind = "timestamp" // a clock's reading, in microseconds since 1970; Size digits after the second
	Instant   Kind = "instant"   // the same, on the UTC clock
	UUID      Kind = "uuid"      // 16 bytes in written order
	Bytes     Kind = "bytes"     // the bytes
	Text      Kind = "text"      // UTF-8 of at most Size characters, or of any length if Size is 0
	Printed   Kind = "printed"   // any other type, as the text that the source prints for it
)

// MaxDecimalDigits is the largest Size of a Decimal.
const MaxDecimalDigits = 76

// Type is a logical type.
type Type struct {
	Kind  Kind `json:"kind"`
	Size  int  `json:"size,omitempty"`
	Scale int  `json:"scale,omitempty"`
	// Array makes it a list of such values, any of which may be NULL. See AppendElement.
	Array bool `json:"array,omitempty"`
	// Verbatim says that the whole value is the text that the source prints, in place of its encoding.
	Verbatim bool `json:"verbatim,omitempty"`
}

// IsText reports whether a value is encoded as the text that its source prints.
func (t *Type) IsText() bool {
	return t.Verbatim || !t.Array && (t.Kind == Text || t.Kind == Printed)
}

// sameValues reports whether two types differ at most in their encoding.
func (t Type) sameValues(o Type) bool {
	t.Verbatim = o.Verbatim
	return t == o
}

// Element is the type of an array's elements. For any other type it is the type itself.
func (t Type) Element() Type {
	t.Array = false
	return t
}

// Width is the length of every encoded value, or 0 if it varies.
func (t Type) Width() int {
	if t.Array || t.Verbatim {
		return 0
	}
	switch t.Kind {
	case Bool:
		return 1
	case Int, Uint, Float:
		return t.Size / 8
	case Date:
		return 4
	case Timestamp, Instant:
		return 8
	case UUID:
		return 16
	case Decimal:
		switch {
		case t.Size <= 9:
			return 4
		case t.Size <= 18:
			return 8
		case t.Size <= 38:
			return 16
		}
		return 32
	}
	return 0
}

// FitsIn reports whether a cast to the other type keeps every value.
func (t Type) FitsIn(wider Type) bool {
	if t.Kind == Decimal && wider.Kind == Number {
		t.Kind = Number
	}
	if t.Kind != wider.Kind || t.Array != wider.Array {
		return false
	}
	switch t.Kind {
	case Printed:
		return false
	case Text:
		return wider.Size == 0 || t.Size != 0 && t.Size <= wider.Size
	case Number:
		if t.Size == 0 || wider.Size == 0 {
			return wider.Size == 0
		}
	}
	return t.Scale <= wider.Scale && t.Size-t.Scale <= wider.Size-wider.Scale
}
