package source

import (
	"context"
	"fmt"
	"hash/fnv"

	"instep/internal/replicate/contract"
)

const (
	// mostBlocks bounds how long a chunk holds its snapshot and its lock: 128 MB.
	mostBlocks = 16384
	// guessedDensity is the rows in a block of a table that has not been analyzed.
	guessedDensity = 100
)

// chunk is a range of blocks in each of a table's files. A row leaves its block only by an UPDATE,
// which the stream delivers, or by a rewrite, which changes the files.
type chunk struct {
	from, to int64
	// files is a hash of the files of the relations up to newest. Later partitions began empty.
	files  uint64
	newest uint32
}

const chunkFormat = "blocks %d-%d of files %x up to %d"

func (sn *snapshot) files(newest uint32) uint64 {
	h := fnv.New64a()
	for _, l := range sn.live.Leaves {
		if l.OID <= newest {
			fmt.Fprintln(h, l.OID, l.File)
		}
	}
	return h.Sum64()
}

func (sn *snapshot) parseChunk(text contract.Chunk) (c chunk, err error) {
	_, err = fmt.Sscanf(string(text), chunkFormat, &c.from, &c.to, &c.files, &c.newest)
	if err != nil || c.files != sn.files(c.newest) {
		return c, contract.ErrChanged
	}
	return c, nil
}

// extent measures the table's files that reach past a block.
func (sn *snapshot) extent(ctx context.Context, from int64) (files, longest int64, rows, density float64, err error) {
	var oids []uint32
	for _, l := range sn.live.Leaves {
		oids = append(oids, l.OID)
	}
	err = sn.conn.QueryRow(ctx, `
		SELECT count(*), coalesce(max(blocks), 0), coalesce(sum(blocks * density), 0), coalesce(max(density), 1)
		FROM pg_class, LATERAL (
		  SELECT pg_relation_size(oid) / current_setting('block_size')::int AS blocks,
		    CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples::float8 / relpages ELSE $3 END AS density) size
		WHERE oid = ANY ($1) AND blocks > $2`, oids, from, guessedDensity).Scan(&files, &longest, &rows, &density)
	return files, longest, rows, density, classify(err)
}

// Estimate implements contract.Snapshot.
func (sn *snapshot) Estimate(ctx context.Context) (int64, error) {
	_, _, rows, _, err := sn.extent(ctx, 0)
	return int64(rows), err
}

// Next implements contract.Snapshot.
func (sn *snapshot) Next(ctx context.Context, after contract.Chunk, rows int) (next contract.Chunk, last bool, err error) {
	var c chunk
	if after != "" {
		c, err = sn.parseChunk(after)
		if err != nil {
			return "", false, err
		}
	} else if n := len(sn.live.Leaves); n > 0 {
		c.newest = sn.live.Leaves[n-1].OID
	}
	files, longest, _, density, err := sn.extent(ctx, c.to)
	blocks := max(1, min(int64(float64(rows)/density), mostBlocks)/max(files, 1))
	next = contract.Chunk(fmt.Sprintf(chunkFormat, c.to, c.to+blocks, sn.files(c.newest), c.newest))
	return next, c.to+blocks >= longest, err
}

// Scan implements contract.Snapshot.
func (sn *snapshot) Scan(ctx context.Context, text contract.Chunk, emit contract.Emit) error {
	if text == "" {
		return sn.read(ctx, "true", nil, true, emit)
	}
	c, err := sn.parseChunk(text)
	if err != nil {
		return err
	}
	return sn.read(ctx, fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", c.from, c.to), nil, false, emit)
}
