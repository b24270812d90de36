package syntax

import (
	"slices"
	"strings"
)

// Hidden is what the server, and instep, print in place of a password or a key.
const Hidden = "[HIDDEN]"

// keyed are the beginnings of the names of engines and functions that can be given a password or a key.
var keyed = strings.Fields(`mysql postgresql materializedmysql materializedpostgresql mongodb redis cassandra odbc jdbc externaldistributed ytsaurus arrowflight
	url http s3 gcs oss cosn azure hdfs iceberg deltalake datalake hudi paimon kafka rabbitmq nats remote disk encrypt decrypt trydecrypt aes_ hmac`)

// leadsToSecret reports whether any string after a token may be a password or a key.
func (ts Tokens) leadsToSecret(i int) bool {
	if ts[i].Kind != Word {
		return false
	}
	word, next := strings.ToLower(ts[i].Value), ts.At(i+1)
	switch {
	case word == "identified" || ts[i:].Begins("NAMED COLLECTION"):
		return true
	case strings.Contains(word, "password") || strings.Contains(word, "secret") || strings.HasSuffix(word, "token"):
		return next.Kind == String || next.Is("=")
	}
	engine := ts.At(i-1).Is("ENGINE") || ts.At(i-2).Is("ENGINE")
	return (engine || next.Is("(")) && slices.ContainsFunc(keyed, func(prefix string) bool { return strings.HasPrefix(word, prefix) })
}

// Redact gives SQL on one line, without its comments and without the strings that may be passwords or keys.
func Redact(sql string) string {
	ts, err := Lex(sql)
	if err != nil {
		return Hidden
	}
	var text strings.Builder
	hide := false
	for i, t := range ts {
		if i > 0 && t.Start > ts[i-1].End {
			text.WriteByte(' ')
		}
		if hide && t.Kind == String {
			text.WriteString("'" + Hidden + "'")
		} else {
			text.WriteString(sql[t.Start:t.End])
		}
		hide = hide || ts.leadsToSecret(i)
	}
	return text.String()
}

// MayHoldSecret reports whether Redact hides any of some SQL.
func MayHoldSecret(sql string) bool { return strings.Contains(Redact(sql), Hidden) }

// HidesSecret reports whether the server has left a password or a key out.
func (d Definition) HidesSecret() bool {
	return slices.ContainsFunc(d.tokens(), Token.hidden)
}

func (t Token) hidden() bool { return t.Kind == String && strings.Contains(t.Value, Hidden) }
