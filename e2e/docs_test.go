package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	docsHost  = regexp.MustCompile(`\b(db\d|ch\d|localhost|s3:)|\(host\)| /(var|backups)`)
	link      = regexp.MustCompile(`\]\(([\w./@-]*)(#[\w-]+)?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug = regexp.MustCompile(`[^\w -]`)
)

// example is the command "example PAGE TEXT [OLD NEW]...". It takes the page's first block that holds the
// text, and makes the replacements. Shell commands are then run, and any other block is stdout.
func (s *script) example(args []string) error {
	page, err := os.ReadFile(filepath.Join("..", args[0]))
	if err != nil {
		return err
	}
	for _, block := range codeBlock.FindAllStringSubmatch(string(page), -1) {
		if !strings.Contains(block[2], args[1]) {
			continue
		}
		text := strings.NewReplacer(args[2:]...).Replace(block[2])
		if host := docsHost.FindString(text); host != "" {
			return fmt.Errorf("the example still names %s", host)
		} else if block[1] == "sh" {
			return s.ts.Exec("sh", "-exc", text)
		}
		_, err := fmt.Fprint(s.ts.Stdout(), text)
		return err
	}
	return fmt.Errorf("%s has no example with %s", args[0], args[1])
}

func TestDocsLinks(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../docs/*.md")
	must(t, err)
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md", "../CHANGELOG.md") {
		text, err := os.ReadFile(page)
		must(t, err)
		for _, found := range link.FindAllStringSubmatch(string(text), -1) {
			target := page
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			linked, err := os.ReadFile(target)
			if err != nil || found[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(string(linked), -1), func(h []string) bool {
				return "#"+strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == found[2]
			}) {
				t.Errorf("%s: the link to %s%s leads nowhere", page, found[1], found[2])
			}
		}
	}
}
