package applycmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/migrate"
)

// observer implements migrate.Observer.
type observer struct {
	env      *command.Env
	progress *reporter
	pipeline *engine.Pipeline
	ask      bool
	piped    bool // standard input has held the SQL, so an answer must come from the terminal itself
}

func (o *observer) Observe(e migrate.Event) { o.progress.observe(e) }

// Confirm shows the plan and asks, if there is a person to do that with.
func (o *observer) Confirm(ctx context.Context, plan *migrate.Plan) error {
	screen := o.env.Stderr
	if !screen.IsTerminal() {
		return nil
	}
	keyboard := o.env.Stdin
	if o.piped {
		if tty, err := os.Open("/dev/tty"); err == nil {
			defer tty.Close()
			keyboard = tty
		}
	}
	if !render.IsTerminal(keyboard) {
		return nil
	}
	printPlan(screen, plan, o.pipeline.Predict(plan.Steps))
	fmt.Fprintln(screen)
	if !o.ask {
		return nil
	}
	fmt.Fprint(screen, "Apply? [y/N] ")
	return awaitYes(ctx, keyboard)
}

func awaitYes(ctx context.Context, keyboard io.Reader) error {
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(keyboard).ReadString('\n') // the end of input is a no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed; nothing was changed")
		}
		return nil
	}
}
