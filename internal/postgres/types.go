package postgres

import (
	"github.com/jackc/pgx/v5/pgtype"

	"instep/internal/schema"
)

// FirstUserOID is above the oids of all that is built in.
const FirstUserOID = 16384

// header is what the modifier of varchar and numeric adds to the number.
const header = 4

// TypeOf gives the logical type of a base type with a type modifier, or of a list of them.
func TypeOf(oid uint32, modifier int32, array bool) schema.Type {
	t := schema.Type{Kind: schema.Printed, Array: array}
	switch oid {
	case pgtype.BoolOID:
		t.Kind = schema.Bool
	case pgtype.Int2OID:
		t.Kind, t.Size = schema.Int, 16
	case pgtype.Int4OID:
		t.Kind, t.Size = schema.Int, 32
	case pgtype.Int8OID:
		t.Kind, t.Size = schema.Int, 64
	case pgtype.OIDOID:
		t.Kind, t.Size = schema.Uint, 32
	case pgtype.Float4OID:
		t.Kind, t.Size = schema.Float, 32
	case pgtype.Float8OID:
		t.Kind, t.Size = schema.Float, 64
	case pgtype.NumericOID:
		digits, scale := numericModifier(modifier)
		if modifier >= 0 && scale >= 0 && scale <= digits && digits <= schema.MaxDecimalDigits {
			t.Kind = schema.Decimal
			t.Size = digits
			t.Scale = scale
		}
	case pgtype.DateOID:
		t.Kind = schema.Date
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		t.Kind, t.Size = schema.Timestamp, 6
		if oid == pgtype.TimestamptzOID {
			t.Kind = schema.Instant
		}
		if modifier >= 0 {
			t.Size = int(modifier)
		}
	case pgtype.UUIDOID:
		t.Kind = schema.UUID
	case pgtype.ByteaOID:
		t.Kind = schema.Bytes
	case pgtype.TextOID, pgtype.VarcharOID:
		t.Kind, t.Size = schema.Text, max(0, int(modifier-header))
	}
	return t
}

// numericModifier takes apart the modifier of a numeric. The scale has 11 bits, and may be negative.
func numericModifier(modifier int32) (digits, scale int) {
	return int(modifier-header) >> 16, int((modifier - header) << 21 >> 21)
}

// MoneyOID is the type money. It stores an integer, and lc_monetary says where the point is.
const MoneyOID = 790

// PrintedMoneyScale is the digits after the point with which Printing has money printed.
const PrintedMoneyScale = 2

// NumberOf gives the declared type of numbers that TypeOf leaves as Printed, and otherwise the zero Type.
func NumberOf(oid uint32, modifier int32, array bool, moneyScale int) schema.Type {
	t := schema.Type{Kind: schema.Number, Array: array}
	switch {
	case oid == MoneyOID:
		t.Size, t.Scale = 19, moneyScale
	case oid != pgtype.NumericOID || TypeOf(oid, modifier, array).Kind == schema.Decimal:
		return schema.Type{}
	case modifier >= 0:
		t.Size, t.Scale = numericModifier(modifier)
	}
	return t
}
