package e2e

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	_ "modernc.org/sqlite"

	"instep/internal/testdb"
)

func init() { sinks["lake"] = newLakeCopies }

// lakeCopies has a folder for each place, which ClickHouse reads. The striker sees only what goes over
// a network, so a place that it aims at has its catalog in Postgres.
type lakeCopies struct {
	*route
	reader clickHouseCopies
	dir    string
	// catalogs has the places whose catalog is in Postgres, if there are any.
	catalogs *postgresCopies
	bucket   *testdb.S3
	// described holds the columns of each metadata file, which never changes.
	described sync.Map
}

func newLakeCopies(r *route) (_ sink, err error) {
	c := &lakeCopies{route: r, reader: clickHouseCopies{&route{ctx: r.ctx}}}
	c.reader.clickhouse, err = serverFor(r, "clickhouse", false, testdb.StartClickHouse)
	if err != nil {
		return nil, err
	}
	c.dir, err = c.reader.clickhouse.NewFolder()
	r.cleanup = append(r.cleanup, func() { os.RemoveAll(c.dir) })
	return c, err
}

func (*lakeCopies) copies() []string  { return []string{"lake"} }
func (*lakeCopies) nullArray() string { return "" } // as ClickHouse reads it

func (c *lakeCopies) url(place string, via *striker) (string, error) {
	url := "file://" + filepath.Join(c.dir, place)
	if c.bucket != nil {
		url = c.bucket.URL(place)
	}
	url += "\n    commit_every: 300ms"
	if via == nil && c.bucket == nil {
		return url, nil
	}
	if c.catalogs == nil {
		catalogs, err := newPostgresCopies(c.route)
		if err != nil {
			return "", err
		}
		c.catalogs = catalogs.(*postgresCopies)
	}
	catalog, err := c.catalogs.url(place, via)
	return url + "\n    catalog: " + catalog, err
}

// catalog runs a query in a place's catalog.
func (c *lakeCopies) catalog(place, query string) ([][]string, error) {
	if c.catalogs != nil && c.catalogs.places[place] != nil {
		return queryTexts(c.ctx, c.catalogs.places[place], query)
	}
	db, err := sql.Open("sqlite", "file:"+filepath.Join(c.dir, place, "instep-catalog.db")+"?mode=rw&_pragma=busy_timeout(30000)")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	return queryTexts(c.ctx, db, query)
}

const listTables = "SELECT table_namespace || '.' || table_name, metadata_location FROM iceberg_tables WHERE catalog_name = 'instep'"

func (c *lakeCopies) shapes(place string) (map[string][]string, error) {
	tables, err := c.catalog(place, listTables)
	shapes := map[string][]string{}
	for _, t := range tables {
		if known, ok := c.described.Load(t[1]); ok {
			shapes[t[0]] = known.([]string)
			continue
		}
		columns, err := c.reader.read("DESCRIBE " + testdb.Iceberg(t[1], c.bucket))
		if err != nil {
			return nil, err
		}
		for _, column := range columns {
			shapes[t[0]] = append(shapes[t[0]], fmt.Sprint(column[0], " nullable=", strings.Contains(column[1], "Nullable(")))
		}
		c.described.Store(t[1], shapes[t[0]])
	}
	return shapes, err
}

func (c *lakeCopies) shape(_ string, t sourceTable) (name string, columns []string) {
	for _, column := range t.columns {
		columns = append(columns, column.name+" nullable=true")
	}
	return c.origin.spell(t.schema+".") + t.name, columns
}

// from is how ClickHouse reads a table as it is now.
func (c *lakeCopies) from(place, name string) (string, error) {
	tables, err := c.catalog(place, listTables)
	for _, t := range tables {
		if t[0] == name {
			return testdb.Iceberg(t[1], c.bucket), nil
		}
	}
	return "", errors.Join(err, errors.New("the catalog does not have "+name))
}

// rows also checks count(), which ClickHouse may answer from the manifests alone.
func (c *lakeCopies) rows(place string, t sourceTable) ([][]string, error) {
	name, _ := c.shape(place, t)
	from, err := c.from(place, name)
	if err != nil {
		return nil, err
	}
	rows, err := c.reader.read("SELECT " + t.selectList(sourceColumn.inClickHouse) + " FROM " + from)
	if err != nil {
		return nil, err
	}
	count, err := c.reader.clickhouse.Query(c.ctx, "SELECT count() FROM "+from)
	if err == nil && count != fmt.Sprintln(len(rows)) {
		err = fmt.Errorf("it has %d rows, and count() gives %s", len(rows), count)
	}
	return rows, err
}

func (c *lakeCopies) stored(place string) (string, error) {
	records, err := c.catalog(place, "SELECT * FROM instep_records")
	all := fmt.Sprint(records)
	if err != nil {
		return all, err
	}
	return all, filepath.WalkDir(filepath.Join(c.dir, place), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		all += string(data)
		if format := map[string]string{".parquet": "Parquet", ".avro": "Avro"}[filepath.Ext(path)]; format != "" && err == nil {
			var rows string
			rows, err = c.reader.clickhouse.Query(c.ctx, "SELECT * FROM file('"+path+"', "+format+")")
			all += rows
		}
		return err
	})
}

func (s *pipelineScenario) queryLake(args []string) error {
	place := s.name + "_p_lake"
	c := s.sinkOf(place).(*lakeCopies)
	from, err := c.from(place, s.origin.spell(args[0]))
	if err != nil {
		return err
	}
	result, err := c.reader.clickhouse.Query(s.ctx, strings.ReplaceAll(args[1], "@TABLE@", from))
	fmt.Fprint(s.ts.Stdout(), result)
	return err
}
