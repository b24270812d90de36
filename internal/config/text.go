package config

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFile reads a text file as ReadText does.
func ReadFile(path string, limit int64) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return ReadText(path, f, limit)
}

// ReadText reads at most limit bytes of UTF-8, or of UTF-16 after a byte order mark.
// It returns the text without marks, also those that joining files leaves, and with Unix line ends.
func ReadText(name string, r io.Reader, limit int64) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read %s: %w", name, err)
	case int64(len(data)) > limit:
		return "", fmt.Errorf("%s is larger than the limit of %d MB", name, limit>>20)
	}
	text, number := strings.NewReplacer("\r\n\ufeff", "\n", "\r\n", "\n", "\n\ufeff", "\n").Replace(string(data)), 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("%s:%d: this line is not UTF-8 text\n  save the file as UTF-8", name, number)
		}
		if strings.Contains(line, "\r") && !strings.Contains(line, "\n") {
			return "", fmt.Errorf("%s:%d: lines end in a lone carriage return\n  save the file with LF or CRLF line ends", name, number)
		}
	}
	return text, nil
}
