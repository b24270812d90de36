package migrate

import (
	"cmp"
	"slices"
	"strings"
)

// Version orders migrations. It is numbers joined by dots, with no leading zeros and no trailing ".0".
type Version string

// ParseVersion reads numbers joined by dots or underscores.
func ParseVersion(text string) (_ Version, ok bool) {
	numbers := strings.Split(strings.ReplaceAll(text, "_", "."), ".")
	for i, number := range numbers {
		if number == "" || strings.Trim(number, "0123456789") != "" {
			return "", false
		}
		numbers[i] = cmp.Or(strings.TrimLeft(number, "0"), "0")
	}
	for len(numbers) > 1 && numbers[len(numbers)-1] == "0" {
		numbers = numbers[:len(numbers)-1]
	}
	return Version(strings.Join(numbers, ".")), true
}

// Compare orders two versions by their numbers, which may be of any length.
func (v Version) Compare(other Version) int {
	return slices.CompareFunc(strings.Split(string(v), "."), strings.Split(string(other), "."), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
}
