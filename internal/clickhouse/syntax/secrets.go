package syntax

import (
	"regexp"
	"slices"
	"strings"

	"instep/internal/clickhouse"
)

// Hidden is what the server, and instep, print in place of a password or a key.
const Hidden = "[HIDDEN]"

// keyed are the beginnings of the names of engines and functions that can be given a password or a key.
var keyed = strings.Fields(`mysql postgresql materializedmysql materializedpostgresql mongodb redis
	cassandra odbc jdbc externaldistributed ytsaurus arrowflight
	url http s3 gcs oss cosn azure hdfs iceberg deltalake datalake hudi paimon
	kafka rabbitmq nats remote disk encrypt decrypt trydecrypt aes_ hmac`)

// leadsToSecret reports whether any string after a token may be a password or a key.
func (ts Tokens) leadsToSecret(i int) bool {
	if ts[i].Kind != Word {
		return false
	}
	word := strings.ToLower(ts[i].Value)
	next := ts.At(i + 1)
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

var (
	// secretInAddress matches a password in a URL, or a secret among a URL's options or in a connection string.
	secretInAddress = regexp.MustCompile(`(?i)(://[^/@:]*:)[^/]+(@)|((?:password|pwd|token|secret|key|sig|signature)=)(?:\{[^}]*\}|[^&;]+)`)
	secretHeader    = regexp.MustCompile(`(?i)auth|key|token|secret|password|cookie`)
)

// HideSecrets hides what the server leaves in a definition: secrets within the address of an engine, a
// dictionary's source or a table function, and in a source's HTTP headers.
func HideSecrets(definition string) string {
	ts, err := Lex(definition)
	if err != nil {
		return definition
	}
	var text strings.Builder
	copied, until := 0, 0
	for i, t := range ts {
		if ts.opensSource(i) {
			until = max(until, i+2+len(ts[i+1:].Inside()))
		}
		if i >= until || t.Kind != String {
			continue
		}
		shown := secretInAddress.ReplaceAllString(t.Value, "${1}${3}"+Hidden+"${2}")
		if ts.At(i-1).Is("VALUE") && secretHeader.MatchString(ts.At(i-2).Value) {
			shown = Hidden
		}
		if shown != t.Value {
			text.WriteString(definition[copied:t.Start] + clickhouse.Literal(shown))
			copied = t.End
		}
	}
	return text.String() + definition[copied:]
}

// opensSource reports whether a token names an engine, a source or a table function that reaches another system.
func (ts Tokens) opensSource(i int) bool {
	before := ts.At(i - 1)
	placed := before.Is("FROM") || before.Is("JOIN") || before.Is("AS") || ts.At(i-2).Is("ENGINE") || ts.At(i-2).Is("SOURCE")
	return placed && ts.At(i+1).Is("(") && ts.leadsToSecret(i)
}

// HidesSecret reports whether the server has left a password or a key out.
func (d Definition) HidesSecret() bool {
	return slices.ContainsFunc(d.tokens(), Token.hidden)
}

// ciphers are the beginnings of the names of functions whose arguments the server hides, together with their key.
var ciphers = strings.Fields("encrypt decrypt trydecrypt aes_ hmac")

// missingKey can stand for any of those. It is accepted in a definition, and fails for each row.
const missingKey = "toString(throwIf(materialize(1), '" + Hidden + " was a key, which no backup holds; give this expression again'))"

// WithoutHiddenCalls replaces each call of a cipher that the server has hidden. It would refuse most
// as they are, and take the rest for calls with another key.
func (d Definition) WithoutHiddenCalls() Definition {
	ts := d.tokens()
	for i, t := range ts {
		cipher := func(prefix string) bool { return strings.HasPrefix(strings.ToLower(t.Value), prefix) }
		if t.Kind != Word || !slices.ContainsFunc(ciphers, cipher) {
			continue
		}
		arguments := ts[i+1:].Inside()
		closing := i + len(arguments) + 2
		if closing < len(ts) && slices.ContainsFunc(arguments, Token.hidden) {
			d.Body = d.Body[:t.Start] + missingKey + d.Body[ts[closing].End:]
			return d.WithoutHiddenCalls()
		}
	}
	return d
}

func (t Token) hidden() bool { return t.Kind == String && strings.Contains(t.Value, Hidden) }
