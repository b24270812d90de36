package render

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// The units are powers of 1024, as in Postgres.
var sizeUnits = []string{"B", "kB", "MB", "GB", "TB"}

// Size gives "512 B" or "1.5 MB".
func Size(bytes int64) string {
	value := float64(bytes)
	unit := 0
	for roundToTenth(value) >= 1024 && unit < len(sizeUnits)-1 {
		value /= 1024
		unit++
	}
	return strconv.FormatFloat(roundToTenth(value), 'f', -1, 64) + " " + sizeUnits[unit]
}

func roundToTenth(x float64) float64 { return math.Round(x*10) / 10 }

// RoughSize is Size for an estimate.
func RoughSize(bytes int64) string {
	switch {
	case bytes == 0:
		return "none"
	case bytes < 1<<20:
		return "under 1 MB"
	case bytes < 1<<30:
		return fmt.Sprintf("about %d MB", bytes>>20)
	}
	return "about " + Size(bytes)
}

// ParseSize reads what Size gives, in any letter case, and forms such as 10G and 10GiB.
func ParseSize(text string) (int64, error) {
	number := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(text), "ib"), "b")
	scale := 1.0
	for i, unit := range "kmgt" {
		if rest, ok := strings.CutSuffix(number, string(unit)); ok {
			number = rest
			scale = math.Pow(1024, float64(i+1))
			break
		}
	}
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	value *= scale
	if err != nil || !(value >= 0 && value < 1<<62) { // which NaN fails too
		return 0, errors.New("expected a size such as 512MB or 10GB")
	}
	return int64(value), nil
}

// Duration gives a length of time with the precision that suits it: 40ms, 2.5s or 1h2m3s.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(10 * time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Seconds is Duration for a number of seconds.
func Seconds(seconds float64) string { return Duration(time.Duration(seconds * float64(time.Second))) }
