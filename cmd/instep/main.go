// Command instep changes the schema of a live database without downtime.
package main

import (
	"os"

	"instep/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
