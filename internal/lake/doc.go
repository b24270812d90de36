// Package lake stores versioned tables in the format Iceberg v2.
//
// # Commits
//
// A Writer begins from one metadata file, writes new files under names that are never used again,
// syncs them, and then asks the catalog to move the table from that very file to its own. So whatever
// the two have changed, of two writers that began alike exactly one commits. Nothing is merged.
//
// Several tables and a copy's records can move in one transaction of the catalog.
//
// # Schemas
//
// Each version of a table's schema is an Iceberg schema of that number, in which every field is
// optional, and a property that gives the logical types, NOT NULL and the key. A manifest lists the
// files of one version. A field id is never given to other values, so a file is read by the ids of the
// version that wrote it. Plan decides whether a change keeps those files, and everything asks it.
//
// # Rows
//
// A row is removed by a position delete. Every delete refers to a live file, and no row is deleted
// twice, so a reader that counts from the manifests alone is right as well.
//
// # Removing files
//
// A sweep lists the table's folder, then commits, and only then removes the listed files that the
// table does not refer to. Another writer that made one of those began before that commit, and so can
// no longer make its own. No clock is trusted with this.
//
// Of iceberg-go the package uses only the codecs of schemas and manifests.
package lake
