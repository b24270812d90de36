// Package words spells counts and names for people, the same in every message.
package words

import (
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Number gives 1,234,567.
func Number(n int64) string { return message.NewPrinter(language.English).Sprint(n) }

// Count gives "1 row" or "1,200 rows".
func Count[N int | int64](n N, noun string) string { return Number(int64(n)) + " " + Plural(n, noun) }

// Plural gives a noun as it follows a number. Its plural must end in a plain s.
func Plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return noun
	}
	return noun + "s"
}

// It replaces a name at the start of a sentence with "it", for a sentence that follows that name.
func It(name, sentence string) string {
	rest, named := strings.CutPrefix(sentence, name+" ")
	if !named {
		return sentence
	}
	return "it " + rest
}
