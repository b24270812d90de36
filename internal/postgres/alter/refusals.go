package alter

import (
	"context"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
)

// checkDependents refuses what the server would because of an object that the stage lacks.
func (p *planner) checkDependents(ctx context.Context, tree []relation, part part) error {
	for _, c := range part.Commands() {
		if c.Subtype != pg.AlterTableType_AT_AlterColumnType && (c.Subtype != pg.AlterTableType_AT_DropColumn || c.Behavior == pg.DropBehavior_DROP_CASCADE) {
			continue
		}
		users, err := p.columnUsers(ctx, tree, c.Name)
		if err != nil {
			return err
		}
		if len(users) > 0 {
			return refusal{fmt.Errorf("the server refuses this: %s uses column %s of %s\n  drop that before this statement and make it again afterwards, in the same file", users[0], c.Name, tree[0])}
		}
	}
	return nil
}

func (p *planner) columnUsers(ctx context.Context, tree []relation, name string) ([]string, error) {
	return postgres.Texts(ctx, p, `SELECT pg_describe_object(CASE WHEN r.rulename = '_RETURN' THEN 'pg_catalog.pg_class'::regclass ELSE d.classid END, CASE WHEN r.rulename = '_RETURN' THEN r.ev_class ELSE d.objid END, 0)
		FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_depend d ON d.refclassid = 'pg_catalog.pg_class'::regclass AND (d.refobjid, d.refobjsubid) = (a.attrelid, a.attnum)
		LEFT JOIN pg_catalog.pg_rewrite r ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND r.oid = d.objid
		WHERE a.attrelid = ANY ($1) AND a.attname = $2 AND d.deptype = 'n' AND coalesce(r.ev_class <> ALL ($3::oid[]), true)
		  AND d.classid IN ('pg_catalog.pg_rewrite'::regclass, 'pg_catalog.pg_proc'::regclass, 'pg_catalog.pg_publication_rel'::regclass)`, oidsOf(tree), name, append(p.gone, 0))
}

// obstacles lists what keeps a table from being replaced by a shadow.
const obstacles = `
	WITH own AS (SELECT * FROM pg_class WHERE oid = ANY ($1))
	SELECT 'it is not a table, or has a foreign partition' FROM own WHERE relkind NOT IN ('r', 'p')
	UNION ALL SELECT 'it is a partition; alter the partitioned table' FROM own WHERE oid = $1[1] AND relispartition
	UNION ALL SELECT 'it takes part in inheritance' FROM own JOIN pg_inherits ON own.oid IN (inhrelid, inhparent) WHERE relkind = 'r' AND NOT relispartition
	UNION ALL SELECT 'it is a typed table' FROM own WHERE reloftype <> 0
	UNION ALL SELECT 'row-level security is forced on it, and the role lacks BYPASSRLS' FROM own WHERE row_security_active(oid)
	UNION ALL SELECT format('it belongs to %s', pg_describe_object(refclassid, refobjid, 0)) FROM own JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = own.oid AND deptype = 'e'
	UNION ALL SELECT format('%s has granted privileges on it, which only its owner''s grants could replace', a.grantor::regrole) FROM own, aclexplode(relacl) a WHERE a.grantor <> relowner
	UNION ALL SELECT 'it has a security label' FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = ANY ($1)
	UNION ALL SELECT format('its NOT NULL constraint %I is not validated', conname) FROM pg_constraint WHERE conrelid = ANY ($1) AND contype = 'n' AND NOT convalidated
	UNION ALL SELECT format('the role does not own %s, which the swap must alter', what) FROM (
	    SELECT 'publication ' || quote_ident(pubname), pubowner FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE prrelid = ANY ($1) AND pubname !~ $3
	    UNION SELECT c.oid::regclass::text, relowner FROM pg_class c WHERE c.oid = ANY ($1) OR c.oid <> ALL ($2) AND c.oid IN (
	      SELECT conrelid FROM pg_constraint WHERE confrelid = ANY ($1)
	      UNION SELECT ev_class FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ($1))
	  ) needed (what, owner) WHERE NOT pg_has_role(owner, 'usage')
	UNION ALL SELECT format('%s is partitioned and has foreign key %I, which Postgres before 18 cannot validate online', conrelid::regclass, conname)
	  FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
	  WHERE contype = 'f' AND relkind = 'p' AND (conrelid = ANY ($1) OR confrelid = ANY ($1)) AND current_setting('server_version_num')::int < 180000
	UNION ALL SELECT format('%s depends on it, and cannot be pointed at another table', pg_describe_object(
	    CASE WHEN r.rulename = '_RETURN' THEN 'pg_class'::regclass ELSE d.classid END, CASE WHEN r.rulename = '_RETURN' THEN r.ev_class ELSE d.objid END, d.objsubid))
	  FROM own JOIN pg_type t ON t.oid = own.reltype
	  JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = own.oid OR d.refclassid = 'pg_type'::regclass AND d.refobjid IN (t.oid, t.typarray)
	  LEFT JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid LEFT JOIN pg_class v ON v.oid = r.ev_class
	  WHERE d.deptype <> 'i' AND NOT (d.refclassid = 'pg_class'::regclass AND CASE d.classid
	    WHEN 'pg_rewrite'::regclass THEN v.relkind = 'v' AND r.rulename = '_RETURN'
	    WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = d.objid) = ANY ($1)
	    WHEN 'pg_trigger'::regclass THEN (SELECT tgisinternal OR tgrelid = ANY ($1) FROM pg_trigger WHERE oid = d.objid)
	    WHEN 'pg_constraint'::regclass THEN (SELECT contype = 'f' OR conrelid = ANY ($1) FROM pg_constraint WHERE oid = d.objid)
	    WHEN 'pg_attrdef'::regclass THEN d.refobjsubid > 0
	    ELSE d.classid IN ('pg_class'::regclass, 'pg_statistic_ext'::regclass, 'pg_publication_rel'::regclass) END)`

// rebuildable are the clauses that mean the same on a shadow.
var rebuildable = []pg.AlterTableType{
	pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_AlterColumnType, pg.AlterTableType_AT_ColumnDefault,
	pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_DropNotNull, pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_DropConstraint,
	pg.AlterTableType_AT_SetExpression, pg.AlterTableType_AT_SetTableSpace, pg.AlterTableType_AT_SetLogged, pg.AlterTableType_AT_SetAccessMethod,
	pg.AlterTableType_AT_SetStatistics, pg.AlterTableType_AT_SetStorage, pg.AlterTableType_AT_SetCompression, pg.AlterTableType_AT_SetRelOptions,
	pg.AlterTableType_AT_ResetRelOptions, pg.AlterTableType_AT_ReplicaIdentity,
}

func (p *planner) checkRebuildable(ctx context.Context, tree []relation, part part) error {
	var problems []string
	err := qualified(ctx, p, func() (err error) {
		problems, err = postgres.Texts(ctx, p, obstacles, oidsOf(tree), append(p.gone, 0), postgres.CopyNames)
		return err
	})
	if err == nil {
		var obstacle string
		obstacle, err = p.script.node.RebuildObstacle(ctx, oidsOf(tree))
		if obstacle != "" {
			problems = append(problems, obstacle)
		}
	}
	if !part.Only(rebuildable...) {
		problems = append(problems, "the statement has a clause that is not about columns, constraints or storage; give that a statement of its own")
	}
	for _, c := range part.Commands() {
		if c.Behavior == pg.DropBehavior_DROP_CASCADE {
			problems = append(problems, "CASCADE would reach objects that a shadow does not have; give that clause a statement of its own")
		}
	}
	if err != nil || len(problems) == 0 {
		return err
	}
	return fmt.Errorf("%s would have to be rebuilt, and cannot be: %s", tree[0], problems[0])
}
