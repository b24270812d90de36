package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"instep/internal/testdb"
)

// TestLake runs testdata/lake/*.txtar. p.yaml copies Postgres to the lake $LAKE, which does not exist
// yet. They have the commands of TestPipelines, and these:
//
//	s3                  move p.yaml's copy to S3, which sets $LAKE and $CATALOG
//	fixture NAME        make $LAKE a copy of that folder of testdata/lake
//	read TABLE SQL      ClickHouse runs it, with @T@ for the table; the result is stdout
//	catalog SQL         the same in the catalog
//	python FILE ARG...  run it with PyIceberg and PyArrow
//	hash                every file and folder of $LAKE, with its time and its hash, is stdout
//	cut PATTERN         cut short the files of $LAKE that match
//	set NAME REGEXP     a variable gets the first group of the first match in stdout
func TestLake(t *testing.T) {
	commands := map[string]func(*pipelineScenario, []string) error{
		"s3": (*pipelineScenario).moveToS3,
		"fixture": func(s *pipelineScenario, args []string) error {
			return os.CopyFS(s.ts.Getenv("LAKE"), os.DirFS(filepath.Join("testdata/lake", args[0])))
		},
		"read":    (*pipelineScenario).readLake,
		"catalog": (*pipelineScenario).queryLakeCatalog,
		"python":  (*pipelineScenario).python,
		"hash":    (*pipelineScenario).hashLake,
		"cut":     (*pipelineScenario).cutLakeFiles,
		"set":     (*pipelineScenario).setFromStdout,
	}
	maps.Copy(commands, pipelineCommands)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/lake", Cmds: scriptCommands(commands), RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			if err := setUpPipeline(t.Context(), env, itinerary{from: "postgres18", to: []string{"lake"}}); err != nil {
				return err
			}
			s := env.Values[scriptKey{}].(*pipelineScenario)
			lakes, place := s.lakes()
			s.clickhouse = lakes.reader.clickhouse
			env.Setenv("LAKE", filepath.Join(lakes.dir, place))
			env.Setenv("CH", lakes.reader.clickhouse.Addr)
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			return nil
		},
	})
}

func (s *pipelineScenario) lakes() (_ *lakeCopies, place string) {
	place = s.name + "_p_lake"
	return s.sinkOf(place).(*lakeCopies), place
}

func (s *pipelineScenario) moveToS3([]string) (err error) {
	lakes, place := s.lakes()
	lakes.bucket, err = serverFor(s.route, "s3", false, testdb.StartS3)
	if err != nil {
		return err
	}
	for _, variable := range lakes.bucket.Env() {
		name, value, _ := strings.Cut(variable, "=")
		s.ts.Setenv(name, value)
		if err := os.Setenv(name, value); err != nil { // for a run in the background
			return err
		}
	}
	if err := s.writePipeline(nil); err != nil {
		return err
	}
	s.ts.Setenv("LAKE", lakes.bucket.URL(place))
	s.ts.Setenv("CATALOG", lakes.catalogs.server.URL(place))
	return nil
}

func (s *pipelineScenario) readLake(args []string) error {
	lakes, place := s.lakes()
	from, err := lakes.from(place, args[0])
	if err != nil {
		return err
	}
	result, err := lakes.reader.clickhouse.Query(s.ctx, strings.ReplaceAll(args[1], "@T@", from))
	fmt.Fprint(s.ts.Stdout(), result)
	return err
}

func (s *pipelineScenario) queryLakeCatalog(args []string) error {
	lakes, place := s.lakes()
	rows, err := lakes.catalog(place, args[0])
	for _, row := range rows {
		fmt.Fprintln(s.ts.Stdout(), strings.Join(row, "\t"))
	}
	return err
}

func (s *pipelineScenario) python(args []string) error {
	cmd, err := testdb.Python(s.ctx, s.ts.ReadFile(args[0]))
	if err != nil {
		return err
	}
	cmd.Args = append(cmd.Args, args[1:]...)
	cmd.Dir = s.dir
	cmd.Stdout = s.ts.Stdout()
	cmd.Stderr = s.ts.Stderr()
	return cmd.Run()
}

func (s *pipelineScenario) hashLake([]string) error {
	return filepath.Walk(s.ts.Getenv("LAKE"), func(path string, info fs.FileInfo, err error) error {
		var data []byte
		if err == nil && !info.IsDir() {
			data, err = os.ReadFile(path)
		}
		if err == nil {
			fmt.Fprintf(s.ts.Stdout(), "%s %d %x\n", path, info.ModTime().UnixNano(), sha256.Sum256(data))
		}
		return err
	})
}

func (s *pipelineScenario) cutLakeFiles(args []string) error {
	paths, err := filepath.Glob(filepath.Join(s.ts.Getenv("LAKE"), args[0]))
	if len(paths) == 0 {
		return errors.New("no file matches")
	}
	for _, path := range paths {
		if err := os.Truncate(path, 20); err != nil {
			return err
		}
	}
	return err
}

func (s *pipelineScenario) setFromStdout(args []string) error {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(s.ts.ReadFile("stdout"))
	if match == nil {
		return errors.New("stdout has no match")
	}
	s.ts.Setenv(args[0], match[1])
	return nil
}
