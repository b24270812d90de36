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
// FREEZE gives the parts of one moment. It leaves out the patch parts of lightweight updates, and says
// nothing of the definition or the mutations. Those are read before it and after it, and a table for
// which the two readings differ is frozen again.
//
// # The store
//
//	parts/ID-N-NONCE            piece N of the part whose content has the digest ID
//	backups/NAME~ATTEMPT.json   a manifest, which names pieces by their keys
//	running/NAME~ATTEMPT.json   a draft: the IDs that an unfinished backup may use
//	running/NAME~ATTEMPT.beat   rewritten while its process lives
//	sweeps/NONCE.json           the keys that a delete or a prune is about to remove
//
// # Why nothing needed is removed
//
// There is no lock, and safety rests on no clock: a process may stall for any time at any step. The
// store must only show a finished write to the next read or list.
//
//	create                                  sweep
//	1. write the draft                      a. write the list of doomed keys
//	2. read the lists of doomed keys        b. read the drafts, and then the manifests
//	3. list the pieces                      c. remove the doomed keys that none of them needs
//	4. upload what is missing or doomed     d. remove the list
//	5. write the manifest
//	6. see that the draft is there; remove it
//
// If step 2 misses a list, then either (a) came after 1, so that (b) finds the draft or the manifest,
// or (d) came before 2, so that 3 sees what (c) has left. An upload has a key that was never used, so
// a sweep that wakes up late cannot hit it. Clocks decide only when a draft counts as abandoned. If
// that is wrong, step 6 finds it gone, and the backup takes its manifest back and fails.
package backup
