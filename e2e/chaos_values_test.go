package e2e

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// dice draws the choices and the values of a history, in the SQL of one dialect.
type dice struct {
	*rand.Rand
	postgres bool
}

func newDice(seed, stream uint64, postgres bool) dice {
	return dice{rand.New(rand.NewPCG(seed, stream)), postgres}
}

func (d dice) chance(percent int) bool    { return d.IntN(100) < percent }
func (d dice) between(low, high int) int  { return low + d.IntN(high-low+1) }
func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) name(name string) string {
	if d.postgres {
		return doubleQuoted(name)
	}
	return mysqlQuoted(name)
}

func (d dice) quote(text string) string {
	if !d.postgres {
		text = strings.ReplaceAll(text, `\`, `\\`)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

var (
	typeName      = regexp.MustCompile(`^[a-z.]+`)
	typeArguments = regexp.MustCompile(`\((.*)\)`)
	integerBits   = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32, "bigint": 64}
)

// value draws a literal of a type, which is spelt as the catalog does. Only a stored one may be large or have line ends.
func (d dice) value(typ string, stored bool) string {
	if element, ok := strings.CutSuffix(typ, "[]"); ok {
		elements := make([]string, d.IntN(4))
		for i := range elements {
			elements[i] = oneOf(d, "NULL", d.value(element, false), d.value(element, false))
		}
		return "ARRAY[" + strings.Join(elements, ", ") + "]::" + typ
	}
	name, arguments := typeName.FindString(typ), []string{""}
	if match := typeArguments.FindStringSubmatch(typ); match != nil {
		arguments = strings.Split(match[1], ",")
	}
	size, _ := strconv.Atoi(arguments[0]) // many types have none
	switch name {
	case "tinyint", "smallint", "mediumint", "int", "integer", "bigint":
		return d.integer(integerBits[name], strings.Contains(typ, "unsigned"))
	case "numeric", "decimal":
		if size == 0 {
			return d.decimal(26, 12) // the lake has 38 digits
		}
		scale, _ := strconv.Atoi(arguments[1])
		return d.decimal(size-scale, scale)
	case "real", "float", "double":
		return fmt.Sprintf("%de%d", d.between(-9999, 9999), d.between(-20, 20))
	case "character", "varchar", "char":
		return d.quote(d.text(size, strings.Contains(typ, "latin1"), stored))
	case "text":
		if stored && d.chance(15) { // Postgres keeps it out of line
			return d.quote(d.hex(1500))
		}
		return d.quote(d.text(30, false, stored))
	case "bytea":
		return `'\x` + d.hex(oneOf(d, 0, 3, 9)) + "'"
	case "varbinary", "blob":
		return "X'" + d.hex(oneOf(d, 0, 3, 8)) + "'"
	case "json", "jsonb", "longtext":
		return oneOf(d, "'null'", "'[]'", fmt.Sprintf(`'{"b": [%d, 1.5, true], "a": "é"}'`, d.Int32()))
	case "date":
		return d.moment("'2006-01-02'")
	case "timestamp", "datetime":
		return d.moment("'2006-01-02 15:04:05.000000'")
	case "time":
		return d.moment("'15:04:05'")
	case "year":
		return d.moment("2006")
	case "boolean":
		return oneOf(d, "true", "false")
	case "bit":
		return strconv.Itoa(d.IntN(1 << size))
	case "uuid":
		return "'" + d.hex(16) + "'"
	case "enum", "set":
		return oneOf(d, arguments...)
	case "shop.mood":
		return oneOf(d, "'sad'", "'glad'")
	}
	panic("no values for the type " + typ)
}

func (d dice) integer(bits int, unsigned bool) string {
	if unsigned {
		return fmt.Sprint(oneOf(d, 0, d.Uint64N(100), d.Uint64()>>(64-bits), ^uint64(0)>>(64-bits)))
	}
	return fmt.Sprint(oneOf(d, 0, d.Int64N(100), int64(d.Uint64())>>(64-bits), int64(^uint64(0)>>(65-bits))))
}

func (d dice) decimal(whole, fraction int) string {
	digits := func(n int) (text string) {
		for range n {
			text += strconv.Itoa(d.IntN(10))
		}
		return text
	}
	return oneOf(d, "", "-") + "0" + digits(d.IntN(whole+1)) + "." + digits(max(fraction, 1))
}

func (d dice) text(longest int, latin1, stored bool) string {
	letters := []rune(`abcXYZ019 '"\%_,é€`)
	if stored {
		letters = append(letters, '\n', '\t')
	}
	if stored && !latin1 {
		letters = append(letters, '語', '🙂')
	}
	text := make([]rune, d.IntN(longest+1))
	for i := range text {
		text[i] = oneOf(d, letters...)
	}
	return string(text)
}

func (d dice) hex(size int) string {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(d.Uint32())
	}
	return fmt.Sprintf("%x", data)
}

// moment is within the years that every type has.
func (d dice) moment(layout string) string {
	const first, span = 1e8, 2e9
	return time.Unix(first+d.Int64N(span), d.Int64N(1e9)).UTC().Format(layout)
}
