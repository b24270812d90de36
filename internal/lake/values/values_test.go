package values

import (
	"strings"
	"testing"

	"instep/internal/schema"
)

func typeNamed(t *testing.T, name string) schema.Type {
	t.Helper()
	parsed, err := ParseType(name)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func check(t *testing.T, what string, to schema.Type, v schema.Value, err error, want string) {
	t.Helper()
	if why, refused := strings.CutPrefix(want, "!"); refused {
		if err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s gave %v, want %s", what, err, why)
		}
	} else if got := string(AppendJSON(nil, to, v)); err != nil || got != want {
		t.Errorf("%s gave %s, %v, want %s", what, got, err, want)
	}
}

// A result that begins with ! is part of a refusal.
func TestJSON(t *testing.T) {
	for _, c := range [][3]string{
		{"tinyint", "-128", "-128"}, {"tinyint", "128", "!out of range"}, {"int", "1.0e2", "100"}, {"int", "1.5", "!after the point"},
		{"bigint", `"9007199254740993"`, "9007199254740993"}, {"int", "true", "!not a number"}, {"int", "1e999999999", "!out of range"},
		{"bigint unsigned", "18446744073709551615", "18446744073709551615"}, {"int unsigned", "-1", "!out of range"},
		{"NUMERIC( 4, 2 )", "-0.5", `"-0.50"`}, {"decimal(4,2)", "100", "!out of range"}, {"decimal(40,1)", "-1e38", `"-1` + strings.Repeat("0", 38) + `.0"`},
		{"double", `"-Infinity"`, `"-Infinity"`}, {"double", `"NaN"`, `"NaN"`}, {"real", "0.1", "0.1"}, {"real", "1e39", "!out of range"},
		{"boolean", "1", "!true or false"}, {"text", "1", "!not a JSON string"}, {"text", `"<é\n"`, `"<é\n"`}, {"varchar(1)", `"éé"`, "!too long"},
		{"date", `"2025-02-30"`, "!not a date"}, {"date", `"2025-01-31T01:00:00"`, "!time of day"}, {"date", `"1969-12-31"`, `"1969-12-31"`},
		{"timestamp", `"2025-01-31 12:00:00.5"`, `"2025-01-31T12:00:00.5"`}, {"timestamp", `"2025-01-31T12:00:00Z"`, "!has a time zone"},
		{"timestamptz", `"2025-01-31T12:00:00+02"`, `"2025-01-31T10:00:00Z"`}, {"timestamptz", `"2025-01-31T12:00:00"`, "!no time zone"},
		{"timestamp(0)", `"2025-01-31T12:00:00.1"`, "!after the second"}, {"binary", `"AP8="`, `"AP8="`}, {"binary", `"?"`, "!base64"},
		{"real", "16777217", "!rounded"}, {"double", "9007199254740993", "!rounded"}, {"double", "1e-400", "!rounded"}, {"real", "0.123456789", "!rounded"},
		{"double", "0.10000000000000001", "0.1"}, {"real", "0.10000000149011612", "0.1"}, {"double", "123456789012345680000", "123456789012345680000"},
		{"double", "-0.0", "-0"}, {"double", "5e-324", "5e-324"}, {"double", "9223372036854775808", "9223372036854776000"},
		{"text", `"\ud83d"`, "!half of a"}, {"text", `"\ud83d\ude00\uFFFD�"`, `"😀��"`},
		{"int[]", "[1, null]", "[1,null]"}, {"int[]", "[]", "[]"}, {"int[]", "[[1]]", "!element 1"}, {"int[]", "null", "null"},
	} {
		to := typeNamed(t, c[0])
		v, err := ParseJSON(to, []byte(c[1]))
		check(t, c[1]+" as "+c[0], to, v, err, c[2])
	}
}

func TestConvert(t *testing.T) {
	for _, c := range [][4]string{
		{"bigint", "9007199254740993", "double", "!rounded"}, {"int", "3", "double", "3"}, {"double", "0.5", "real", "0.5"},
		{"double", "0.1", "real", "!rounded"}, {"real", "0.1", "double", "0.10000000149011612"}, {"double", "1.5", "int", "!after the point"},
		{"text", `"9007199254740993"`, "double", "!rounded"}, {"decimal(3,1)", "0.1", "real", "0.1"},
		{"boolean", "true", "int", "1"}, {"int", "2", "boolean", "!true or false"}, {"text", `"é"`, "binary", `"w6k="`},
		{"binary", `"/w=="`, "text", "!UTF-8"}, {"date", `"2025-01-31"`, "timestamp", `"2025-01-31T00:00:00"`},
		{"timestamp", `"2025-01-31T00:00:00"`, "timestamptz", "!no time zone"}, {"int[]", "[1,null]", "text[]", `["1",null]`}, {"int", "1", "int[]", "!array"},
	} {
		from, to := typeNamed(t, c[0]), typeNamed(t, c[2])
		v, err := ParseJSON(from, []byte(c[1]))
		if err == nil {
			v, err = Convert(from, to, v)
		}
		check(t, c[0]+" "+c[1]+" to "+c[2], to, v, err, c[3])
	}
}
