package syntax

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"net/url"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// hidden is shown in place of a string that may be a password.
const hidden = "'***'"

// render gives a statement's Shown and Normalized from its tokens. Runs are named by a digest of the latter, so
// every release must give the same one: that of the tokens as the file has them.
func render(file *converted, r reading, tokens []*pg.ScanToken, end int32, node *pg.Node) (shown, normalized string) {
	text := file.text.String()
	allSecret := holdsSecrets(node)
	var line, words strings.Builder
	for i, t := range tokens {
		stop := t.End
		if stop <= t.Start { // the scanner gives no end for U&'' and U&""
			stop = end
			if i+1 < len(tokens) {
				stop = tokens[i+1].Start
			}
		}
		visible := text[t.Start:stop]
		word, changed := file.written[t.Start]
		if !changed {
			word = r.encode(visible)
		}
		word = strings.ReplaceAll(word, "\r\n", "\n")
		lower := strings.ToLower(word)
		isString := t.Token == pg.Token_SCONST || t.Token == pg.Token_USCONST
		switch {
		case isString && (allSecret || strings.Contains(lower, "password ") || strings.Contains(lower, "password=")):
			// The digest is stored where any role can read it.
			key, _ := pbkdf2.Key(sha256.New, word, []byte("instep apply secret"), 300_000, sha256.Size) // the sizes are valid
			visible = hidden
			word = string(key)
		case t.Token == pg.Token_SCONST && isLogin(word):
			visible = hidden
		}
		if i > 0 && t.Start > tokens[i-1].End {
			line.WriteByte(' ')
		}
		line.WriteString(visible)
		if t.KeywordKind != pg.KeywordKind_NO_KEYWORD {
			word = lower
		}
		words.WriteString(word + "\x00")
	}
	return strings.Join(strings.Fields(line.String()), " "), words.String()
}

// holdsSecrets reports whether any string in a statement may be a password.
func holdsSecrets(node *pg.Node) bool {
	switch node.GetNode().(type) {
	case *pg.Node_CreateRoleStmt, *pg.Node_AlterRoleStmt,
		*pg.Node_CreateSubscriptionStmt, *pg.Node_AlterSubscriptionStmt,
		*pg.Node_CreateUserMappingStmt, *pg.Node_AlterUserMappingStmt,
		*pg.Node_CreateForeignServerStmt, *pg.Node_AlterForeignServerStmt:
		return true
	}
	return false
}

// isLogin reports whether a string constant is a URL with a password, as dblink takes one.
func isLogin(constant string) bool {
	u, err := url.Parse(strings.Trim(constant, "'"))
	if err != nil {
		return false
	}
	_, has := u.User.Password()
	return has
}
