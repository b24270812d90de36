package cli

import (
	"fmt"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"instep/internal/migrate"
)

func grouped(n int64) string { return message.NewPrinter(language.English).Sprint(n) }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func disk(bytes int64) string {
	switch {
	case bytes == 0:
		return "none"
	case bytes < 1<<20:
		return "under 1 MB"
	case bytes < 1<<30:
		return fmt.Sprintf("about %d MB", bytes>>20)
	}
	return fmt.Sprintf("about %.1f GB", float64(bytes)/(1<<30))
}

// pace gives a phase's rows, rate and ETA, or "" if it has none.
func pace(p migrate.Progress) string {
	if p.Total == 0 {
		return ""
	}
	text := grouped(p.Rows) + " of " + grouped(p.Total) + " rows"
	switch {
	case p.Throttled != "":
	case p.Rate > 0 && p.Rows < p.Total:
		text += fmt.Sprintf(", %s/s, ETA %s", grouped(p.Rate), time.Duration(p.ETA)*time.Second)
	case p.Rate > 0:
		text += ", " + grouped(p.Rate) + "/s"
	}
	return text
}

// activity says in a line what a run is doing.
func activity(p migrate.Progress) string {
	text := string(p.Phase)
	switch {
	case p.Phase == migrate.Executing:
		text += " " + p.SQL
	case p.Phase == migrate.Holding:
		text += " " + p.Table + " until instep cutover"
	case p.Table != "":
		text += " " + p.Table
	}
	if p.Server != "" {
		text += " on " + p.Server
	}
	if pace := pace(p); pace != "" {
		text += ": " + pace
	}
	return text
}
