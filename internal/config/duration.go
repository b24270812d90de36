package config

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// ParseDuration reads a length of time as Go writes one, or a whole number of days such as 7d.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return time.Duration(n) * 24 * time.Hour, nil
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("it is not a length of time such as 500ms, 10s, 12h or 7d")
	}
	return d, nil
}
