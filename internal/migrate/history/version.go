package history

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

// isNumber is false for "", and for a key that stands for a name.
func (v Version) isNumber() bool { return v != "" && v[0] >= '0' && v[0] <= '9' }

// atMost reports whether both are numbers, and v is not the higher.
func (v Version) atMost(limit Version) bool {
	return v.isNumber() && limit.isNumber() && v.Compare(limit) <= 0
}

// Compare orders two versions by their numbers, which may be of any length.
func (v Version) Compare(other Version) int {
	return slices.CompareFunc(strings.Split(string(v), "."), strings.Split(string(other), "."), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
}
