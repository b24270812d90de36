package testdb

// MigratorDirs returns the folders with the programs of other migration tools, Go's and then npm's, and fails if they lack this one.
func MigratorDirs(program string) ([]string, error) {
	install := "dbmate"
	if program == "goose" || program == "migrate" {
		install = "goose"
	}
	_, err := findTool(program, install, cached("migrators", "bin", program), cached("migrators", "node_modules", ".bin", program))
	return []string{cached("migrators", "bin"), cached("migrators", "node_modules", ".bin")}, err
}
