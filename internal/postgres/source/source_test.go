package source

import (
	"strings"
	"testing"
)

func TestOutdated(t *testing.T) {
	for version, fault := range map[int]string{150012: "out of the stream", 150013: "memory", 150014: "", 160009: "memory", 160010: "", 170005: "17.6 is", 170006: "", 180000: ""} {
		if got := outdated(version); (got == "") != (fault == "") || !strings.Contains(got, fault) {
			t.Errorf("%d: got %q, and want %q", version, got, fault)
		}
	}
}
