package rowkey

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"instep/internal/mysql"
)

// FormatLogged gives a value from the binary log as it stands in a key. It fails for NULL,
// and for a value that is not of the column's type.
func FormatLogged(c mysql.Column, value any) (string, bool) {
	var bits uint64
	switch v := value.(type) {
	case []byte:
		return formatLoggedString(c, string(v))
	case string:
		return formatLoggedString(c, v)
	case float32:
		return formatFloat(float64(v)), c.Family() == mysql.Float
	case float64:
		return formatFloat(v), c.Family() == mysql.Float
	case int8:
		bits = uint64(v)
	case int16:
		bits = uint64(v)
	case int32:
		bits = uint64(v)
	case int64:
		bits = uint64(v)
	case int:
		bits = uint64(v)
	case uint8:
		bits = uint64(v)
	case uint16:
		bits = uint64(v)
	case uint32:
		bits = uint64(v)
	case uint64:
		bits = v
	default:
		return "", false
	}
	width, isInteger := integerBits[c.Base]
	if !isInteger {
		return strconv.FormatUint(bits, 10), slices.Contains([]mysql.Family{mysql.Enum, mysql.Bit, mysql.Year}, c.Family())
	}
	// The catalog, not the log, says whether the column has a sign.
	bits <<= 64 - width
	if c.Unsigned() {
		return strconv.FormatUint(bits>>(64-width), 10), true
	}
	return strconv.FormatInt(int64(bits)>>(64-width), 10), true
}

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

func formatLoggedString(c mysql.Column, value string) (string, bool) {
	switch c.Family() {
	case mysql.Decimal, mysql.Temporal:
		return trimFraction(value), strings.Trim(value, "0123456789-:. ") == ""
	case mysql.Text, mysql.Bytes:
		if c.Base == "binary" { // logged without its padding
			value += strings.Repeat("\x00", max(0, int(c.Length)-len(value)))
		}
		return "x" + strings.ToUpper(hex.EncodeToString([]byte(value))), true
	default:
		return "", false
	}
}
