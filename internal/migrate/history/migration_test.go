package history

import (
	"testing"

	"instep/internal/migrate"
)

// The checksum is the first release's, which took it after it had changed the line ends.
func TestChecksumIgnoresLineEnds(t *testing.T) {
	const released = "0839e7c8f4d5eb43126582cfdcf315be9c2c5808185f30af3d9f205da3c65cb7"
	sum := func(text string) string { return Migration{Source: migrate.Source{Text: text}}.checksum() }
	if got := sum("UPDATE users SET n = n + 1;\r\n"); got != released {
		t.Errorf("got %s", got)
	}
	if sum("SELECT 'a\r\nb';\r\n\ufeffSELECT 1;") != sum("SELECT 'a\nb';\nSELECT 1;") {
		t.Error("CRLF gives another checksum")
	}
}
