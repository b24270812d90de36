package postgres

// CopyPrefix begins the name of each schema that holds the state of a copy in Postgres.
const CopyPrefix = "instep_copy_"
