// Package topology finds the servers that a Postgres source feeds, by subscriptions or by Slony-I, and
// operates on the links between them. It waits for a subscriber to catch up, refreshes a subscription,
// and keeps replication working while a table is rebuilt through a shadow.
//
// Links lead from the one source outward, and never form a ring. A slot that feeds no listed subscriber
// is unknown, and is taken to read every publication that it is not known to leave out.
//
// Package subscribers decides what each server runs, and when.
package topology
