// Package testseed decides which random histories, and which samples of a matrix, the tests take.
package testseed

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
)

// Variable names the seed in the environment.
const Variable = "INSTEP_TEST_SEED"

// All says that no test is to take a sample.
var All = os.Getenv("INSTEP_TEST_ALL") != ""

// Value returns the seed. It reads the environment each time, so that go test knows which results depend on it.
func Value() uint64 {
	text := cmp.Or(os.Getenv(Variable), "1")
	seed, err := strconv.ParseUint(text, 10, 31)
	if err != nil || seed == 0 {
		panic(fmt.Sprintf("%s is %q, and must be a whole number from 1 to 2147483647", Variable, text))
	}
	return seed
}

// Seed returns the seed, and logs it so that a failure can be repeated.
func Seed(t testing.TB) uint64 {
	t.Helper()
	t.Logf("%s=%d", Variable, Value())
	return Value()
}

// Turn returns which of several choices the nth case takes. Cases take the choices by turns, and
// each seed moves them on by one, so that as many seeds as there are choices cover the matrix.
func Turn(n, choices int) int { return (n + int(Value()) - 1) % choices }
