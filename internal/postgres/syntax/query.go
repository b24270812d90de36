package syntax

import (
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	pgquery "github.com/wasilibs/go-pgquery"
)

// ParseQuery splits the text of one message from a client. Unlike a file it is read only as the server reads
// it, so a COPY has no rows. The statements have their SQL, Node and Line, and nothing else.
func ParseQuery(text string) ([]Statement, error) {
	tree, err := parseTree(text)
	if err != nil {
		return nil, err
	}
	statements := make([]Statement, len(tree.Stmts))
	for i, raw := range tree.Stmts {
		sql := text[raw.StmtLocation:]
		if raw.StmtLen > 0 {
			sql = sql[:raw.StmtLen]
		}
		statements[i] = Statement{SQL: sql, Node: raw.Stmt, Line: 1}
	}
	return statements, nil
}

// WithParameters writes expressions in the places of $1, $2 and so on.
func WithParameters(sql string, expressions []string) (string, error) {
	useCache()
	scan, err := pgquery.Scan(sql)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	copied := int32(0)
	for _, t := range scan.Tokens {
		if t.Token != pg.Token_PARAM {
			continue
		}
		number, err := strconv.Atoi(sql[t.Start+1 : t.End])
		if err != nil || number < 1 || number > len(expressions) {
			continue // the server refuses it
		}
		out.WriteString(sql[copied:t.Start])
		out.WriteString("(" + expressions[number-1] + ")")
		copied = t.End
	}
	return out.String() + sql[copied:], nil
}

// Returns reports whether a write has a RETURNING clause.
func (s Statement) Returns() bool {
	n := s.Node
	return len(n.GetInsertStmt().GetReturningList())+len(n.GetUpdateStmt().GetReturningList())+
		len(n.GetDeleteStmt().GetReturningList())+len(n.GetMergeStmt().GetReturningList()) > 0
}

// Changed returns the relations that DDL names, but for those to which a foreign key only refers.
func (s Statement) Changed() (names []*pg.RangeVar) {
	referred := map[*pg.RangeVar]bool{}
	for _, c := range Find[*pg.Constraint](s.Node) {
		referred[c.Pktable] = true
	}
	for _, name := range Find[*pg.RangeVar](s.Node) {
		if !referred[name] {
			names = append(names, name)
		}
	}
	drop := s.Node.GetDropStmt()
	ofTable := []pg.ObjectType{pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_POLICY, pg.ObjectType_OBJECT_RULE}
	if slices.Contains(ofTable, drop.GetRemoveType()) {
		words := drop.Objects[0].GetList().GetItems()
		names = append(names, RelationOf(words[:len(words)-1]))
	}
	return append(names, s.Dropped()...)
}

// LeadingWords returns the keywords with which a statement begins, in upper case.
func LeadingWords(sql string) (words []string) {
	useCache()
	scan, _ := pgquery.Scan(sql) // it has been parsed
	for _, t := range scan.GetTokens() {
		switch {
		case t.Token == pg.Token_SQL_COMMENT || t.Token == pg.Token_C_COMMENT:
		case t.KeywordKind == pg.KeywordKind_NO_KEYWORD:
			return words
		default:
			words = append(words, strings.ToUpper(sql[t.Start:t.End]))
		}
	}
	return words
}
