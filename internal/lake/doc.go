// Package lake stores versioned tables in the format Iceberg v2. A Table is one as of a commit, and a
// Writer changes one.
//
// # Commits
//
// A Writer begins from one metadata file, writes new files under names that are never used again,
// syncs them, and then asks the catalog to move the table from that very file to its own. So whatever
// the two have changed, of two writers that began alike exactly one commits. Nothing is merged.
//
// Several tables and a copy's records can move in one transaction of the catalog.
//
// # Removing files
//
// A sweep lists the table's folder, then commits, and only then removes the listed files that the
// table does not refer to. Another writer that made one of those began before that commit, and so can
// no longer make its own. No clock is trusted with this.
//
// # The parts
//
// Iceberg's layers each have a package, from the top:
//
//	catalog      which metadata file is each table's current one
//	metadata     that file: schemas, properties and snapshots
//	manifest     which files a snapshot has
//	content      those data files and position delete files
//	warehouse    where all files lie
//
// Package evolution plans a change of schema, upsert turns changes by key into rows and deletes, and
// maintenance picks the files to compact or to remove. Of iceberg-go, only the codecs of schemas and
// manifests are used.
package lake
