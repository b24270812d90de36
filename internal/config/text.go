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

// readNormalized reads a file of UTF-8 as ReadExact does, and normalizes it.
func readNormalized(path string, limit int64) (string, error) {
	text, err := ReadExactFile(path, limit)
	if err != nil {
		return "", err
	}
	return Normalize(text), CheckUTF8(path, text)
}

// Normalize gives text Unix line ends, and removes the byte order marks that joining files leaves.
func Normalize(text string) string {
	return strings.NewReplacer("\r\n\ufeff", "\n", "\r\n", "\n", "\n\ufeff", "\n").Replace(text)
}

// ReadExactFile reads a text file as ReadExact does.
func ReadExactFile(path string, limit int64) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return ReadExact(path, f, limit)
}

// ReadExact reads at most limit bytes of text, which it converts to UTF-8 after a byte order mark. It removes
// only that mark, since a line end may be a part of a string literal. Other bytes that are not UTF-8
// stay, since a dump may hold binary values or name its own encoding: see CheckUTF8.
func ReadExact(name string, r io.Reader, limit int64) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read %s: %w", name, err)
	case int64(len(data)) > limit:
		return "", fmt.Errorf("%s is larger than the limit of %d MB", name, limit>>20)
	}
	text := string(data)
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.Contains(line, "\x00") {
			return "", errNotUTF8(name, number)
		}
		if strings.Contains(line, "\r") && !strings.Contains(line, "\n") {
			return "", fmt.Errorf("%s:%d: lines end in a lone carriage return\n  save the file with LF or CRLF line ends", name, number)
		}
	}
	return text, nil
}

// CheckUTF8 refuses a file's text unless all of it is UTF-8.
func CheckUTF8(name, text string) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) {
			return errNotUTF8(name, number)
		}
	}
	return nil
}

func errNotUTF8(name string, line int) error {
	return fmt.Errorf("%s:%d: this line is not UTF-8 text\n  save the file as UTF-8", name, line)
}
