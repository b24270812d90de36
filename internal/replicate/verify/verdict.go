package verify

// Verdict is the result of comparing a table with its copy. Its fields are part of the interface.
type Verdict struct {
	Copy  string `json:"copy"`
	Table string `json:"table"`
	// Result is equal, different or unverified.
	Result      string       `json:"result"`
	Rows        int64        `json:"rows"`
	Differences []Difference `json:"differences,omitempty"`
	// Changing counts the rows that changed too often to be compared.
	Changing int    `json:"unsettled_rows,omitempty"`
	Why      string `json:"why,omitempty"`
}

// The results.
const (
	Equal      = "equal"
	Different  = "different"
	Unverified = "unverified"
)

// Difference is a row that the copy has wrong.
type Difference struct {
	// Key is the row's key, or the whole row if the table has none.
	Key string `json:"key"`
	// Kind is missing, extra or changed.
	Kind    string             `json:"kind"`
	Columns []ColumnDifference `json:"columns,omitempty"`
}

// ColumnDifference is a value that the copy has wrong. Long values are cut short.
type ColumnDifference struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Copy   string `json:"copy"`
}
