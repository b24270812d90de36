package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql/syntax"
)

// Grants are the global and database privileges of the connected account and its active roles.
type Grants struct {
	// Account is the account, quoted for a GRANT statement.
	Account string
	// Wildcards is false under partial_revokes, which makes % and _ in a database's name plain characters.
	Wildcards bool

	global  []string
	granted map[string][]string // by database pattern
	revoked map[string][]string // partial revokes, by database
}

// Grants reads the account's privileges.
func (db *DB) Grants(ctx context.Context) (*Grants, error) {
	user, err := QueryRow(ctx, db, "SELECT CURRENT_USER()")
	if err != nil {
		return nil, err
	}
	values, err := db.Variables(ctx, "partial_revokes")
	if err != nil {
		return nil, err
	}
	rows, err := db.Query(ctx, "SHOW GRANTS")
	g := &Grants{
		Account:   Account(user.Text(0)),
		Wildcards: values["partial_revokes"] != "ON",
		granted:   map[string][]string{},
		revoked:   map[string][]string{},
	}
	for _, row := range rows {
		ts := syntax.Lex(row.Text(0), syntax.Mode{})
		on := ts.Find("ON")
		if on < 0 || !ts.At(on+3).Is("*") {
			continue // a role, or a table
		}
		var privileges []string
		for _, p := range ts[1:on].List() {
			privileges = append(privileges, p.String())
		}
		switch schema := ts[on+1].Value(); {
		case ts[on+1].Is("*"):
			g.global = append(g.global, privileges...)
		case ts.HasPrefix("REVOKE"):
			g.revoked[schema] = append(g.revoked[schema], privileges...)
		default:
			g.granted[schema] = append(g.granted[schema], privileges...)
		}
	}
	return g, err
}

// Account quotes a user@host.
func Account(account string) string {
	at := max(strings.LastIndexByte(account, '@'), 0)
	return syntax.Ident(account[:at]) + "@" + syntax.Ident(strings.TrimPrefix(account[at:], "@"))
}

// Missing returns those of the privileges that the account lacks on a database, or with "" globally.
func (g *Grants) Missing(schema string, privileges ...string) []string {
	// The server uses one database grant, the most specific, and never adds them up.
	onSchema, exact := g.granted[schema]
	for pattern, granted := range g.granted {
		if g.Wildcards && !exact && schema != "" && likeMatches(pattern, schema) {
			onSchema = append(onSchema, granted...)
		}
	}
	return slices.DeleteFunc(slices.Clone(privileges), func(p string) bool {
		return holds(onSchema, p) || holds(g.global, p) && !holds(g.revoked[schema], p)
	})
}

// Finding reports on privileges that are needed on a database, or with "" globally. On is how a GRANT names that.
func (g *Grants) Finding(purpose, schema, on string, privileges ...string) check.Finding {
	f := check.Finding{Name: "privileges for " + purpose}
	if missing := strings.Join(g.Missing(schema, privileges...), ", "); missing != "" {
		f.Problem = fmt.Sprintf("%s lacks %s on %s", g.Account, missing, on)
		f.SQL = fmt.Sprintf("GRANT %s ON %s TO %s;", missing, on, g.Account)
	}
	return f
}

func holds(privileges []string, p string) bool {
	return slices.Contains(privileges, p) || slices.Contains(privileges, "ALL PRIVILEGES")
}

func likeMatches(pattern, name string) bool {
	switch {
	case pattern == "":
		return name == ""
	case pattern[0] == '%':
		return likeMatches(pattern[1:], name) || name != "" && likeMatches(pattern, name[1:])
	case name == "":
		return false
	case pattern[0] == '\\' && len(pattern) > 1:
		return pattern[1] == name[0] && likeMatches(pattern[2:], name[1:])
	}
	return (pattern[0] == '_' || pattern[0] == name[0]) && likeMatches(pattern[1:], name[1:])
}
