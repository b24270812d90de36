package clickhouse

import (
	"context"
	"fmt"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/check"
)

// CheckGrants reports the server's version, and whether the account has each of some grants.
func (db *DB) CheckGrants(ctx context.Context, grants ...string) ([]check.Finding, error) {
	rows, err := db.Strings(ctx, "SELECT toString(version()), toString(currentUser())")
	if err != nil {
		return nil, err
	}
	version, user := rows[0][0], rows[0][1]
	findings := []check.Finding{{Name: fmt.Sprintf("%s, version %s", db.Address, version)}}
	for _, needed := range grants {
		var result proto.ColUInt8
		granted := false
		onResult := func(context.Context, proto.Block) error {
			granted = granted || len(result) > 0 && result[0] == 1
			return nil
		}
		err := db.Do(ctx, ch.Query{Body: "CHECK GRANT " + needed, Result: proto.Results{{Data: &result}}, OnResult: onResult})
		if Code(err) == proto.ErrSyntaxError {
			break // the server is too old to say
		}
		if err != nil {
			return nil, err
		}
		f := check.Finding{Name: needed}
		if !granted {
			f.Problem = user + " lacks this in ClickHouse"
			f.Advice = "there, run: GRANT " + needed + " TO " + Ident(user)
		}
		findings = append(findings, f)
	}
	return findings, nil
}
