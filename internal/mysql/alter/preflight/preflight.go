// Package preflight checks the settings and privileges that a rebuild needs. It changes nothing.
package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// inspector gives the findings about one server and the connected account.
type inspector struct {
	db     *mysql.DB
	grants *mysql.Grants
}

func newInspector(ctx context.Context, db *mysql.DB) (*inspector, error) {
	grants, err := db.Grants(ctx)
	if err != nil {
		return nil, err
	}
	return &inspector{db: db, grants: grants}, nil
}

// Findings gives all that instep check reports.
func Findings(ctx context.Context, db *mysql.DB) ([]check.Finding, error) {
	var schemas []string
	if schema := db.Address.Schema(); schema != "" {
		schemas = []string{schema}
	}
	in, err := newInspector(ctx, db)
	if err != nil {
		return nil, err
	}
	base, err := in.baseFindings(ctx, schemas)
	if err != nil {
		return nil, err
	}
	capture, err := in.captureFindings(ctx, schemas)
	if err != nil {
		return nil, err
	}
	triggers, err := in.triggerFindings(ctx)
	if err != nil {
		return nil, err
	}
	leftovers, err := leftoverFindings(ctx, db)
	if err != nil {
		return nil, err
	}
	version := []check.Finding{{Name: db.Either("MySQL ", "MariaDB ") + db.Banner}}
	return slices.Concat(version, base, capture, triggers, in.performanceSchemaFindings(), leftovers), nil
}

// Require fails unless the server and the account allow a rebuild of the first of the tables that involves the others.
func Require(ctx context.Context, db *mysql.DB, tables []syntax.Name, byTriggers bool) error {
	in, err := newInspector(ctx, db)
	if err != nil {
		return err
	}
	base, err := in.baseFindings(ctx, schemasOf(tables))
	if err != nil {
		return err
	}
	triggers, err := in.ownTriggerFindings(ctx, byTriggers)
	if err != nil {
		return err
	}
	var logged []check.Finding
	// If triggers will not do either, the binary log may be the easier to put right.
	if !byTriggers || firstProblem(triggers) != "" {
		logged, err = in.binlogFindings(ctx, schemasOf(tables))
		if err != nil {
			return err
		}
	}
	var problems []string
	for _, f := range slices.Concat(base, logged, triggers) {
		if f.Problem != "" {
			problems = append(problems, "\n  "+f.Problem+"; to fix it: "+f.Remedy())
		}
	}
	switch {
	case len(problems) == 0:
		return nil
	case slices.ContainsFunc(base, func(f check.Finding) bool { return f.Name == readOnly && f.Problem != "" }):
		return fmt.Errorf("cannot rebuild %s:%s", tables[0], strings.Join(problems, "")) // and no other way will do
	}
	return spec.Obstaclef("cannot rebuild %s:%s", tables[0], strings.Join(problems, ""))
}

// BinlogObstacle says why the binary log cannot capture changes to the tables, or is "".
func BinlogObstacle(ctx context.Context, db *mysql.DB, tables []syntax.Name) (string, error) {
	in, err := newInspector(ctx, db)
	if err != nil {
		return "", err
	}
	findings, err := in.binlogFindings(ctx, schemasOf(tables))
	return firstProblem(findings), err
}

func firstProblem(findings []check.Finding) string {
	if i := slices.IndexFunc(findings, func(f check.Finding) bool { return f.Problem != "" }); i >= 0 {
		return findings[i].Problem
	}
	return ""
}

func schemasOf(tables []syntax.Name) (schemas []string) {
	for _, table := range tables {
		if !slices.Contains(schemas, table.Schema) {
			schemas = append(schemas, table.Schema)
		}
	}
	return schemas
}
