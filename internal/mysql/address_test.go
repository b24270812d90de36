package mysql

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseAddress(t *testing.T) {
	for address, want := range map[string]string{
		"mysql://u:p%40%2F@h/db":          "u p@/ tcp h:3306 db",
		"MySQL://u@[::1]:3307":            "u  tcp [::1]:3307 ",
		"mysql://u@[::1]/a%20b":           "u  tcp [::1]:3306 a b",
		"mysql://u@/db?socket=/run/m.soc": "u  unix /run/m.soc db",
		"u:p@ss/w@(h)/db":                 "u p@ss/w tcp h:3306 db",
		"u:p@tcp(h:1)/?timeout=1s":        "u p tcp h:1 ",
	} {
		a, err := ParseAddress(address)
		if err != nil {
			t.Errorf("%s: %v", address, err)
		} else if got := fmt.Sprintf("%s %s %s %s %s", a.cfg.User, a.cfg.Passwd, a.cfg.Net, a, a.Schema()); got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}

func TestBadAddressesHidePasswords(t *testing.T) {
	for _, address := range []string{
		"mysql://u:s3c/ret@h/db", "mysql://u:123/s3c@h/db", "mysql://u:123?s3c@h", "mysql://u:s3c#ret@h",
		"mysql://u:p@s3c/ret@h/db", "u:s3cret(h)/db", "u:s3cret@h/db", "u:s3cret@(h)",
	} {
		if _, err := ParseAddress(address); err == nil || strings.Contains(err.Error(), "s3c") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}
