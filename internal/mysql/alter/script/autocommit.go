package script

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// A script's autocommit is worked out as it is read, and never reaches the session in which it runs.
// While it is off, each run of statements up to a commit becomes a transaction, as if a BEGIN came first.

// setAutocommit takes a SET that assigns autocommit. Rest is the statement without that, or "".
func (l *loader) setAutocommit(ctx context.Context, p Part, ts syntax.Tokens, rest string) error {
	others := syntax.Lex(rest, p.mode)
	if rest != "" && syntax.KindOf(others) != syntax.Session {
		return errors.New("this sets autocommit together with a setting of the server\n  give autocommit a SET of its own")
	}
	wasOn := l.parser.autocommit
	// The dry session follows it, for a script that saves the value and puts it back.
	err := l.parser.set(ctx, p.SQL)
	if mysql.IsRefusal(err) {
		return fmt.Errorf("instep cannot tell beforehand what this sets autocommit to: %w\n  write SET autocommit = 0 or 1, by itself", err)
	}
	if err != nil {
		return err
	}
	if l.parser.autocommit && !wasOn {
		l.closeTransaction()
	}
	l.addToDigest(ts)
	if rest == "" {
		return nil
	}
	p.SQL = rest
	p.Kind = syntax.Session
	if l.open != nil {
		l.open.Parts = append(l.open.Parts, p)
	} else {
		l.finish(Unit{Parts: []Part{p}, Kind: p.Kind})
	}
	return nil
}

// beginsImplicitly reports whether a statement begins a transaction because autocommit is off.
func (l *loader) beginsImplicitly(p Part) bool {
	return !l.parser.autocommit && l.open == nil && (p.Kind == syntax.DML || p.Kind == syntax.Opaque)
}
