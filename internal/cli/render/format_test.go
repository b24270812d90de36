package render

import (
	"testing"
	"time"

	"instep/internal/words"
)

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{words.Count(0, "row"), "0 rows"},
		{words.Count(1, "row"), "1 row"},
		{words.Count(1234567, "row"), "1,234,567 rows"},
		{Size(0), "0 B"},
		{Size(1023), "1023 B"},
		{Size(1536), "1.5 kB"},
		{Size(1<<20 - 1), "1 MB"},
		{Size(5000 << 40), "5000 TB"},
		{RoughSize(0), "none"},
		{RoughSize(9), "under 1 MB"},
		{RoughSize(7<<20 + 500_000), "about 7 MB"},
		{RoughSize(3 << 29), "about 1.5 GB"},
		{Duration(43 * time.Millisecond), "40ms"},
		{Seconds(2.468), "2.5s"},
		{Seconds(3723.4), "1h2m3s"},
	} {
		expect(t, c[0], c[1])
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "512": 512, "1.5 kB": 1536, "10GB": 10 << 30, "10g": 10 << 30, "2TiB": 2 << 40} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%s: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "GB", "-1", "NaN", "inf", "1e30", "10 PB"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q: got %d", text, got)
		}
	}
}
