package testdb

// FrameworkPython finds a Python that has Django and Alembic.
func FrameworkPython() (string, error) {
	return findTool("Django", "django", cached("django", "bin", "python"))
}

// Ruby finds the Ruby for which Rails is installed.
func Ruby() (string, error) { return findTool("Ruby", "rails", "ruby") }

// Knex finds Knex's command. It is in the folder .bin of the node_modules that hold Knex and its drivers.
func Knex() (string, error) {
	return findTool("Knex", "knex", cached("knex", "node_modules", ".bin", "knex"))
}
