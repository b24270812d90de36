// Package backup saves ClickHouse databases to a folder or to S3, and restores them exactly.
//
// # Why a restore is exact
//
// A part's name holds its data version, and a mutation has a number from the same counter. The server
// applies a mutation to just those parts whose version is lower. So a backup keeps the parts' names
// and the mutations' numbers, and a restore puts both in the folder of a detached table. The server
// then finishes each mutation as it would have in the original. ATTACH PART would renumber the parts,
// and an ALTER would change them all.
//
// # The parts
//
//	create      freezes the tables, and describes them
//	restore     builds the tables again, and puts them in place
//	store       keeps backups in a folder or on S3, and lists, verifies and removes them
//	manifest    the description of a backup
//	piece       the format in which a part is stored
//	host        the server's catalog and files
//	transfer    threads, progress and warnings
//
// This package has only the tests that take a backup through all of them, on a real server.
package backup
