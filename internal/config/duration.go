package config

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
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

func (d *document) duration(n *yaml.Node, key string) (time.Duration, error) {
	text, err := d.text(n, key)
	if err != nil {
		return 0, err
	}
	length, err := ParseDuration(text)
	if err != nil || length < time.Millisecond {
		return 0, d.errorf(n, "%s needs a length of time above 0\n  write it with a unit, as in 500ms, 10s, 12h or 7d", key)
	}
	return length, nil
}
