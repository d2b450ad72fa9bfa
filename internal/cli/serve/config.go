package serve

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/urfave/cli/v2"
	"github.com/xrash/smetrics"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/textfile"
)

const (
	variablePrefix = "CONEY_"
	largestConfig  = 1 << 20
)

func variableName(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// layers fill in the flags that the command line left out, from the environment and then from a file.
type layers struct {
	c     *cli.Context
	names []string
	// sources says, for each flag that was filled in, which variable or file gave the value.
	sources map[string]string
}

// configurable lets each flag of serve be set by an environment variable, or by a key in the file of --config.
func configurable(serve *cli.Command) *cli.Command {
	run := serve.Action
	serve.Flags = append(serve.Flags,
		&cli.StringFlag{Name: "config", TakesFile: true, Usage: "read the settings that flags and variables leave out from this TOML `FILE`"},
		shell.Switch("check", "check the settings, print those that are given, and exit"))
	serve.Action = func(c *cli.Context) error {
		l := &layers{c: c, sources: map[string]string{}}
		for _, f := range c.Command.VisibleFlags() {
			if name := f.Names()[0]; name != "check" {
				l.names = append(l.names, name)
			}
		}
		if err := l.readEnvironment(); err != nil {
			return err
		}
		if err := l.readFile(c.String("config")); err != nil {
			return err
		}
		if c.Bool("check") {
			return l.nameSource(l.check())
		}
		return l.nameSource(run(c))
	}
	return serve
}

func (l *layers) flag(name string) cli.Flag { return shell.FindFlag(l.c.Command.Flags, name) }

func (l *layers) isList(name string) bool {
	_, ok := l.flag(name).(*shell.ListFlag)
	return ok
}

func (l *layers) set(name, source string, values []string) error {
	if l.c.IsSet(name) {
		return nil
	}
	l.sources[name] = source
	for _, value := range values {
		if l.c.Set(name, value) == nil {
			continue
		}
		if _, ok := l.flag(name).(*cli.BoolFlag); ok {
			return shell.Usagef("%s: %.64q is not true or false", source, value)
		}
		return shell.Usagef("%s: %.64q is not a whole number", source, value)
	}
	return nil
}

func (l *layers) readEnvironment() error {
	for _, name := range l.names {
		values := []string{os.Getenv(variableName(name))}
		if values[0] == "" {
			continue
		} else if l.isList(name) {
			values = strings.FieldsFunc(values[0], func(r rune) bool { return r == ',' || r == ' ' })
		}
		if err := l.set(name, variableName(name), values); err != nil {
			return err
		}
	}
	// Other programs use the prefix too, such as Kubernetes for a service named coney. So an unknown variable is an
	// error only if it looks like a misspelled setting.
	for _, variable := range unknownVariables(l.c) {
		if name := l.closest(strings.TrimPrefix(variable, variablePrefix)); name != "" {
			return shell.Usagef("%s is not a setting; did you mean %s?", variable, variableName(name))
		}
	}
	return nil
}

// unknownVariables returns the variables that have coney's prefix, and that no command reads.
func unknownVariables(c *cli.Context) (unknown []string) {
	known := []string{shell.PasswordVariable, shell.TargetPasswordVariable, shell.SecretVariable}
	for _, f := range slices.Concat(c.Command.Flags, c.App.Flags) {
		known = append(known, variableName(f.Names()[0]))
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, variablePrefix) && !slices.Contains(known, name) {
			unknown = append(unknown, name)
		}
	}
	return unknown
}

// closest returns the setting that text names or misspells, or "".
func (l *layers) closest(text string) (name string) {
	text = strings.NewReplacer("_", "-", ".", "-", " ", "-").Replace(strings.ToLower(strings.TrimLeft(text, "-")))
	best := min(len(text)/4, 2) + 1
	for _, candidate := range l.names {
		if distance := smetrics.WagnerFischer(text[:min(len(text), 64)], candidate, 1, 1, 1); distance < best {
			name, best = candidate, distance
		}
	}
	return name
}

func (l *layers) readFile(path string) error {
	if path == "" {
		return nil
	}
	text, err := shell.ReadFile(path, largestConfig)
	if err != nil {
		return l.nameSource(shell.Usagef("--config: %w", err))
	}
	var table map[string]toml.Primitive
	file, err := toml.Decode(string(textfile.Decode(text)), &table)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		return shell.Usagef(`%s, line %d: %s; a line reads like max-size = "20MB" or db = 'C:\coney.db'`, path, syntax.Position.Line, syntax.Message)
	} else if err != nil {
		return shell.Usagef("%s: %w", path, err)
	}
	for _, key := range file.Keys() {
		name := strings.Join(key, ".")
		if file.Type(key...) == "Hash" && slices.ContainsFunc(file.Keys(), func(k toml.Key) bool { return len(k) > 1 }) {
			continue // a section is reported through its first key, which gives a clearer error
		}
		if err := l.checkKey(name); err != nil {
			return shell.Usagef("%s: %w", path, err)
		}
		value, source := setting{list: l.isList(name)}, name+" in "+path
		if file.PrimitiveDecode(table[name], &value) != nil {
			return shell.Usagef("%s: the value must be %s", source, value.wanted())
		}
		if err := l.set(name, source, l.resolvePaths(name, filepath.Dir(path), value.texts)); err != nil {
			return err
		}
	}
	return nil
}

func (l *layers) checkKey(key string) error {
	switch meant := l.closest(key); {
	case key == "config":
		return errors.New("config cannot name another file")
	case meant == key && key != "":
		return nil
	case strings.Contains(key, ".") && meant == "":
		return fmt.Errorf("unknown key %.64q; the file has no sections", key)
	case meant != "":
		return fmt.Errorf("unknown key %.64q; did you mean %s?", key, meant)
	}
	return fmt.Errorf("unknown key %.64q; the keys are the flags of 'coney serve --help'", key)
}

// resolvePaths makes a relative path in the configuration file relative to that file's folder.
func (l *layers) resolvePaths(name, folder string, texts []string) []string {
	flag, ok := l.flag(name).(*cli.StringFlag)
	if !ok {
		return texts
	}
	path, socket := strings.CutPrefix(texts[0], "unix:")
	isPath := socket || flag.TakesFile
	if isPath && path != "" && !filepath.IsAbs(path) {
		return []string{strings.TrimSuffix(texts[0], path) + filepath.Join(folder, path)}
	}
	return texts
}

// setting is a TOML value, as it would be typed after a flag.
type setting struct {
	list  bool
	texts []string
}

func (s *setting) UnmarshalTOML(value any) error {
	values, isList := value.([]any)
	if !isList || !s.list {
		values = []any{value}
	}
	for _, value := range values {
		switch v := value.(type) {
		case string, int64, bool:
			s.texts = append(s.texts, fmt.Sprint(v))
		case float64:
			s.texts = append(s.texts, strconv.FormatFloat(v, 'f', -1, 64))
		default:
			return errors.ErrUnsupported
		}
	}
	return nil
}

func (s *setting) wanted() string {
	if s.list {
		return `a list of texts, such as ["a", "b"]`
	}
	return "one text, number, true or false"
}

// nameSource rewrites an error that starts with a flag, so that it names the variable or the key that set the flag.
func (l *layers) nameSource(err error) error {
	if err == nil {
		return nil
	}
	for name, source := range l.sources {
		rest, ok := strings.CutPrefix(err.Error(), "--"+name)
		if !ok || !strings.HasPrefix(rest, ":") && !strings.HasPrefix(rest, " ") {
			continue
		} else if _, usage := errors.AsType[shell.UsageError](err); usage {
			return shell.Usagef("%s%s", source, rest)
		}
		return errors.New(source + rest)
	}
	return err
}

// check validates the settings, and prints those that are set as TOML, each with its source as a comment.
func (l *layers) check() error {
	if _, err := readSettings(l.c); err != nil {
		return err
	}
	var out strings.Builder
	for _, name := range slices.Sorted(slices.Values(l.names)) {
		if !l.c.IsSet(name) || name == "config" {
			continue
		}
		text, err := toml.Marshal(map[string]any{name: l.c.Value(name)})
		if err != nil {
			return err
		}
		source := strings.TrimPrefix(l.sources[name], name+" in ")
		if source == "" {
			source = "--" + name
		}
		fmt.Fprintln(&out, strings.TrimSpace(string(text)), "#", shell.Printable(source))
	}
	_, err := io.WriteString(l.c.App.Writer, out.String())
	return err
}
