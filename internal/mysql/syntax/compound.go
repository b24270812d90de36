package syntax

import "strings"

// A compound statement is read in pieces, from one semicolon to the next. Each piece begins where a statement
// may, and only there do BEGIN, IF, CASE and END open or close a block. Elsewhere they are names or
// parts of an expression.

// bodyOf returns the first piece of a stored program's body, or of one of MariaDB's compound statements.
// It is empty for any other statement.
func bodyOf(ts Tokens) Tokens {
	if IsCall(ts) {
		return ts
	}
	if !IsStoredProgram(ts) {
		return nil
	}
	word, at := objectType(ts)
	rest := ts.From(at + 1)
	switch word {
	case "TRIGGER":
		rest = rest.after("FOR", "EACH", "ROW")
		if rest.At(0).IsAny("FOLLOWS", "PRECEDES") && !isLabel(rest) {
			return rest.From(2)
		}
		return rest
	case "EVENT":
		rest = rest.Skip("IF", "NOT", "EXISTS")
		_, length := rest.Name("")
		return rest.From(length).after("DO")
	}
	_, rest = rest.From(max(rest.Find("("), 0)).Parenthesised()
	for len(rest) > 0 && !isLabel(rest) && isInHeading(word, rest[0]) {
		rest = rest[1:]
	}
	return rest
}

// isInHeading reports whether a token after a routine's parameters still comes before its body.
func isInHeading(routine string, t Token) bool {
	if routine == "FUNCTION" { // its type may have any words, but its body needs a RETURN
		return !t.IsAny("RETURN", "BEGIN", "IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR")
	}
	return t.Kind == String ||
		t.IsAny("COMMENT", "LANGUAGE", "SQL", "NOT", "DETERMINISTIC", "CONTAINS", "NO", "READS", "MODIFIES", "DATA", "SECURITY", "DEFINER", "INVOKER")
}

func isLabel(ts Tokens) bool { return ts.At(0).IsName() && ts.At(1).Is(":") && !ts.At(2).Is("=") }

// blocksOpened returns how many blocks a piece opens, less the one that it may close.
func blocksOpened(piece Tokens) int {
	opened := 0
	for len(piece) > 0 {
		first, rest := piece[0], piece[1:]
		if first.IsAny("BEGIN", "IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR") {
			opened++
		}
		switch {
		case isLabel(piece):
			piece = rest[1:]
		case first.IsAny("END", "UNTIL"):
			return opened - 1
		case first.IsAny("BEGIN", "LOOP", "REPEAT", "ELSE"):
			piece = rest.Skip("NOT", "ATOMIC")
		case first.IsAny("IF", "ELSEIF", "CASE", "WHEN"):
			piece = rest.afterExpression("THEN")
		case first.IsAny("WHILE", "FOR"):
			piece = rest.afterExpression("DO")
		case first.Is("DECLARE") && rest.From(1).HasPrefix("HANDLER", "FOR"):
			piece = rest.From(3).afterConditions()
		default:
			return opened
		}
	}
	return opened
}

// after returns what follows some keywords, which is nothing if they are not there.
func (ts Tokens) after(words ...string) Tokens {
	at := ts.Find(words...)
	if at < 0 {
		return nil
	}
	return ts[at+len(words):]
}

// afterExpression returns what follows the keyword that ends an expression. DO and END are not reserved,
// so they are keywords only where an operand has just ended.
func (ts Tokens) afterExpression(keyword string) Tokens {
	parentheses, cases := 0, 0
	for i, t := range ts {
		switch {
		case t.Is("("):
			parentheses++
		case t.Is(")"):
			parentheses--
		case parentheses > 0:
		case t.Is("CASE") && !ts.qualifies(i-1):
			cases++
		case t.Is("END") && ts.endsOperand(i-1):
			cases--
		case cases == 0 && t.Is(keyword) && ts.endsOperand(i-1):
			return ts[i+1:]
		}
	}
	return nil
}

// qualifies reports whether token i is the dot after a qualifier, and not that of a number.
func (ts Tokens) qualifies(i int) bool {
	return ts.At(i).Is(".") && strings.Trim(ts.At(i-1).Text, "0123456789") != ""
}

func (ts Tokens) endsOperand(i int) bool {
	switch t := ts.At(i); {
	case t.Kind == Punctuation:
		return t.Is(")") || t.Is("}") || t.Is(".") && !ts.qualifies(i)
	case t.Kind == Word && !ts.qualifies(i-1):
		return !t.IsAny(beforeOperands...)
	}
	return i >= 0
}

// beforeOperands are the keywords that a name may follow in an expression.
var beforeOperands = []string{
	"CASE", "WHEN", "THEN", "ELSE", "AND", "OR", "XOR", "NOT", "LIKE", "RLIKE", "REGEXP", "BETWEEN", "IN", "DIV", "MOD", "INTERVAL", "BINARY",
}

// afterConditions returns the statement of a handler.
func (ts Tokens) afterConditions() Tokens {
	for {
		ts = ts.Skip("NOT").Skip("SQLSTATE", "VALUE").Skip("SQLSTATE").From(1)
		if !ts.At(0).Is(",") {
			return ts
		}
		ts = ts[1:]
	}
}
