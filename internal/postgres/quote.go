package postgres

import (
	"strings"

	"github.com/jackc/pgx/v5"
)

// MaxName is in bytes. Postgres cuts a longer name short without an error.
const MaxName = 63

// Ident quotes a name, or a schema and a name.
func Ident(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// Literal quotes a string, for a session with standard_conforming_strings on.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// EscapedLiteral quotes a string for any session.
func EscapedLiteral(text string) string { return "E" + Literal(strings.ReplaceAll(text, `\`, `\\`)) }
