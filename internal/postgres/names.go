package postgres

// The names of what instep makes on a server.
const (
	// JournalSchema holds the journal of apply.
	JournalSchema = "instep"
	// WorkPrefix begins the name of each schema that holds a shadow, or a table that one has replaced.
	WorkPrefix = "instep_work_"
	// CopyPrefix begins the name of each schema that holds the state of a copy in Postgres.
	CopyPrefix = "instep_copy_"
	// CopyNames matches the name of each copy's slot and publication.
	CopyNames = `^instep_.*_[0-9a-f]{8}$`
)
