package applycmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/config"
	"instep/internal/migrate"
	"instep/internal/migrate/folder"
	"instep/internal/migrate/history"
)

// maxSQLSize limits one file, since a script is held in memory.
const maxSQLSize = 64 << 20

const editorPrompt = "-- Write the SQL for instep below, then save and quit. Leave it empty to stop.\n"

// input is a command's SQL.
type input struct {
	sources []migrate.Source
	folder  *history.Folder // in place of sources
	edited  string          // the file that the editor wrote, if it was used
	piped   bool            // standard input has been read
}

// readInput gathers the files, then each -e. With neither it turns to standard input or the editor.
func readInput(ctx context.Context, env *command.Env, files, inline []string) (input, error) {
	var in input
	if len(files)+len(inline) == 0 {
		files = []string{"-"}
		if render.IsTerminal(env.Stdin) {
			path, err := edit(ctx, env)
			if err != nil {
				return in, err
			}
			files = []string{path}
			in.edited = path
		}
	}
	files, err := withoutDownFiles(env.Stderr, files, len(inline) > 0)
	if err != nil {
		return in, command.Usage(err)
	}
	for _, path := range files {
		source, err := readSource(path, env.Stdin)
		if err != nil {
			return in, command.Usage(err)
		}
		in.sources = append(in.sources, source)
		in.piped = in.piped || path == "-"
	}
	for _, sql := range inline {
		text, err := config.ReadExact("-e", strings.NewReader(sql), maxSQLSize)
		if err != nil {
			return in, command.Usage(err)
		}
		in.sources = append(in.sources, migrate.Source{Name: "-e", Text: text})
	}
	for _, source := range in.sources {
		if strings.TrimSpace(strings.TrimPrefix(source.Text, editorPrompt)) != "" {
			return in, nil
		}
	}
	in.discard()
	return in, command.Usagef("no SQL was given: name a file, pass -e, or pipe it in")
}

// withoutDownFiles leaves out the files that take a migration back, which a shell's *.sql names too.
func withoutDownFiles(log io.Writer, files []string, moreSQL bool) ([]string, error) {
	var up, down []string
	for _, path := range files {
		if folder.IsDown(path, files) {
			down = append(down, path)
		} else {
			up = append(up, path)
		}
	}
	if len(up) == 0 && !moreSQL {
		return nil, fmt.Errorf("%s takes a migration back, and instep runs no such file by its name\n"+
			"  if you mean to run it, give it on standard input, as in: instep apply TARGET - <FILE", down[0])
	}
	if len(down) > 0 {
		fmt.Fprintln(log, "left out, since they take migrations back: "+migrate.Abridge(strings.Join(down, ", ")))
	}
	return up, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir() && path != "-"
}

func readSource(path string, stdin io.Reader) (source migrate.Source, err error) {
	if path == "-" {
		source.Name = "stdin"
		source.Text, err = config.ReadExact(source.Name, stdin, maxSQLSize)
		return source, err
	}
	if isFolder(path) {
		return source, fmt.Errorf("%s is a folder of migrations, which goes with no other file or SQL", path)
	}
	if _, err := os.Stat(path); err != nil && (strings.Contains(path, "@") || strings.Count(path, " ") > 1) {
		return source, errors.New("an argument after the target is not a file; put -e before SQL, and give only one target")
	}
	source.Name = path
	source.Text, err = config.ReadExactFile(path, maxSQLSize)
	return source, err
}

// edit has the user write the SQL in a temporary file.
func edit(ctx context.Context, env *command.Env) (path string, err error) {
	f, err := os.CreateTemp("", "instep-*.sql")
	if err != nil {
		return "", err
	}
	_, writeErr := f.WriteString(editorPrompt + "\n")
	closeErr := f.Close()
	if err := errors.Join(writeErr, closeErr); err != nil {
		return "", err
	}
	// Through the shell, as git does it, so that the editor can have arguments.
	editor := editorCommand()
	cmd := exec.CommandContext(ctx, "sh", "-c", editor+` "$1"`, "sh", f.Name())
	cmd.Stdin = env.Stdin
	cmd.Stdout = env.Stderr.Unfiltered()
	cmd.Stderr = env.Stderr.Unfiltered()
	if err := cmd.Run(); err != nil {
		removeErr := os.Remove(f.Name())
		return "", fmt.Errorf("the editor %s failed: %w\n  set EDITOR, or pass the SQL in a file or with -e", editor, errors.Join(err, removeErr))
	}
	return f.Name(), nil
}

func editorCommand() string {
	for _, variable := range []string{"EDITOR", "VISUAL"} {
		if editor := os.Getenv(variable); editor != "" {
			return editor
		}
	}
	return "vi"
}

// discard removes the editor's file.
func (in input) discard() {
	if in.edited != "" {
		_ = os.Remove(in.edited) // it is in the temporary folder
	}
}

// keep tells the user where the editor's file is, since running it again needs the same SQL.
func (in input) keep(w io.Writer) {
	if in.edited != "" {
		fmt.Fprintln(w, "the SQL is saved; to use it again, add this file to the command: "+in.edited)
	}
}
