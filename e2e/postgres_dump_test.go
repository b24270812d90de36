package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"instep/internal/testdb"
)

// dump returns what pg_dump prints, less what differs from one run or version to the next.
func dump(ctx context.Context, server *testdb.Postgres, args ...string) ([]string, error) {
	cmd, err := server.Command(ctx, "pg_dump", append([]string{"--exclude-schema=instep"}, args...)...)
	if err != nil {
		return nil, err
	}
	text, err := cmd.Output()
	return slices.DeleteFunc(slices.Collect(strings.Lines(string(text))), func(line string) bool {
		return strings.HasPrefix(line, `\restrict`) || strings.HasPrefix(line, `\unrestrict`)
	}), err
}

func (s *applyScenario) saveDump(args []string) error {
	cmd, err := s.postgres.Command(s.ctx, "pg_dump", append(args[1:], s.name+"_twin")...)
	if err != nil {
		return err
	}
	text, err := cmd.Output()
	if err != nil {
		return err
	}
	return os.WriteFile(s.ts.MkAbs(args[0]), text, 0o600)
}

func (s *applyScenario) psql(args []string) error {
	cmd, err := s.postgres.Command(s.ctx, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1",
		"--command=SET ROLE "+s.name, "--file="+s.ts.MkAbs(args[0]), s.name+"_twin")
	if err != nil {
		return err
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("psql: %w: %s", err, out)
	}
	return nil
}

// sameLines compares two dumps, in which rows may be in another order.
func sameLines(name string, lines []string, otherName string, others []string) error {
	surplus := map[string]int{}
	for _, line := range lines {
		surplus[line]++
	}
	for _, line := range others {
		surplus[line]--
	}
	var differences []string
	for line, n := range surplus {
		if n != 0 {
			differences = append(differences, fmt.Sprintf("%+d %s", n, line))
		}
	}
	slices.Sort(differences)
	if differences == nil {
		return nil
	}
	shown := slices.Concat(differences[:min(len(differences), 8)], differences[max(len(differences)-8, min(len(differences), 8)):])
	return fmt.Errorf("%s (+) and %s (-) differ in %d lines:\n%s", name, otherName, len(differences), strings.Join(shown, ""))
}
