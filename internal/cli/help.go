package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"instep/internal/cli/render"
)

// proseWidth is the most columns that a paragraph of help takes.
const proseWidth = 88

func printHelp(out *render.Output, cmd *cobra.Command) {
	printDescription(out, cmp.Or(cmd.Long, cmd.Short+"."))
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(out, "Usage:\n  %s COMMAND [flags]\n", cmd.CommandPath())
	} else {
		fmt.Fprintln(out, "Usage:")
		out.Item("  ", cmd.UseLine())
	}
	if cmd.HasExample() {
		fmt.Fprintf(out, "\nExamples:\n%s\n", cmd.Example) // not wrapped, since they are there to be copied
	}
	for _, group := range cmd.Groups() {
		printCommands(out, cmd, group.ID, group.Title)
	}
	if len(cmd.Groups()) > 0 {
		printCommands(out, cmd, "", "Other commands")
	} else {
		printCommands(out, cmd, "", "Commands")
	}
	printFlags(out, "Flags", cmd.LocalFlags())
	printFlags(out, "Global flags", cmd.InheritedFlags())
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintln(out)
		out.Item("", cmd.CommandPath()+" COMMAND --help says more.")
	}
}

// printDescription fills each paragraph anew. One that is indented holds commands, and stays as it is.
func printDescription(out *render.Output, text string) {
	width := min(proseWidth, cmp.Or(out.Width(), proseWidth))
	for paragraph := range strings.SplitSeq(strings.TrimSpace(text), "\n\n") {
		if !strings.HasPrefix(paragraph, "\t") {
			paragraph = strings.Join(render.Wrap(strings.ReplaceAll(paragraph, "\n", " "), width), "\n")
		}
		fmt.Fprint(out, paragraph, "\n\n")
	}
}

func printCommands(out *render.Output, parent *cobra.Command, groupID, title string) {
	first := true
	for _, cmd := range parent.Commands() {
		if cmd.GroupID != groupID || !cmd.IsAvailableCommand() {
			continue
		}
		if first {
			fmt.Fprintf(out, "\n%s:\n", title)
			first = false
		}
		out.Item(fmt.Sprintf("  %-*s ", cmd.NamePadding(), cmd.Name()), cmd.Short)
	}
}

// meaningRoom is the least room in which a flag's meaning stands beside it, and not below.
const meaningRoom = 40

func printFlags(out *render.Output, title string, set *pflag.FlagSet) {
	var forms, meanings []string
	widest := 0
	set.VisitAll(func(f *pflag.Flag) {
		form, meaning := describeFlag(f)
		forms = append(forms, form)
		meanings = append(meanings, meaning)
		widest = max(widest, len(form))
	})
	if len(forms) == 0 {
		return
	}
	fmt.Fprintf(out, "\n%s:\n", title)
	beside := out.Width() == 0 || out.Width() >= widest+meaningRoom
	for i, form := range forms {
		if beside {
			out.Item(fmt.Sprintf("  %-*s  ", widest, form), meanings[i])
		} else {
			fmt.Fprintln(out, "  "+strings.TrimSpace(form))
			out.Item("      ", meanings[i])
		}
	}
}

// describeFlag returns how a flag is written, and what it means. pflag's own text would add
// [=true|false] to every switch.
func describeFlag(f *pflag.Flag) (form, meaning string) {
	form = "    --" + f.Name
	if f.Shorthand != "" {
		form = "-" + f.Shorthand + ", --" + f.Name
	}
	value, meaning := pflag.UnquoteUsage(f)
	if f.Value.Type() != "bool" {
		form += " " + value
	}
	if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
		meaning += " (default: " + f.DefValue + ")"
	}
	return form, meaning
}
