package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/textfile"
)

// privateMode lets only its owner read and write a file.
const privateMode = 0o600

func definitionsCommand() *cli.Command {
	return &cli.Command{Name: "definitions", Usage: "import and export RabbitMQ's definitions.json", Subcommands: []*cli.Command{
		{
			Name: "import", Usage: "add vhosts, users, permissions, policies, exchanges, queues and bindings, all or nothing", ArgsUsage: "[FILE]",
			Description: "Without FILE, or with -, it reads standard input. It can be repeated, and names whatever it skips.",
			Flags:       verbFlags("IMPORT-DEFINITIONS"), Action: runDefinitionsImport,
		},
		{
			Name: "export", Usage: "write the definitions, password hashes included, to standard output or a private file", ArgsUsage: "[FILE]",
			Description: "RabbitMQ cannot check a password that was set in coney, so importing the result into RabbitMQ locks out those users.",
			Flags:       []cli.Flag{oneVhostFlag("only what is in the vhost of this `NAME`, and no users")},
			Action:      runDefinitionsExport,
		},
	}}
}

func runDefinitionsImport(c *cli.Context) (err error) {
	var text []byte
	name := c.Args().First()
	if name == "" || name == "-" {
		name = "standard input"
		text, err = shell.Read(name, c.App.Reader, core.DefaultMaxMessageBytes)
	} else {
		text, err = shell.ReadFile(name, core.DefaultMaxMessageBytes)
	}
	if err != nil {
		return err
	}
	if _, err := rabbit.Parse(text, ""); err != nil { // check them before the broker's file is created
		return fmt.Errorf("%s: %w", name, err)
	}
	r := request("IMPORT-DEFINITIONS").With("body", string(textfile.Decode(text)))
	verb, through := "imported", throughHolder
	if c.Bool("dry-run") {
		r, verb, through = r.With("dry-run", "true"), "would import", throughHolderOrScratch
	}
	var reply jsonx.Raw
	err = through(c, access{json: true, create: true, onlyReads: c.Bool("dry-run")}, func(l *link) (err error) {
		reply, err = l.ask(c.Context, r, true)
		if err != nil && !errors.Is(err, proto.ErrLost) {
			return fmt.Errorf("%s: %w", name, err)
		}
		return err
	})
	if err != nil {
		return err
	}
	out := newOutput(c)
	if out.json {
		out.line(string(withoutMembers(reply, "ok")))
		return out.flush()
	}
	for skipped := range reply.Get("skipped").Elements() {
		warn(c, "skipped %s", skipped.Text())
	}
	var counts []string
	for _, noun := range strings.Fields("vhost user permission policy exchange queue binding") {
		counts = append(counts, plural(number(reply, pluralOf(noun)), noun))
	}
	if n := number(reply, "topic-permissions"); n > 0 {
		counts = append(counts, plural(n, "topic permission"))
	}
	if n := number(reply, "forwards"); n > 0 {
		counts = append(counts, plural(n, "forwarding rule"))
	}
	out.line(verb + " " + strings.Join(counts, ", "))
	return out.flush()
}

// throughHolderOrScratch is throughHolder, but uses a temporary file in place of one that is missing.
func throughHolderOrScratch(c *cli.Context, how access, work func(*link) error) (err error) {
	if _, err := os.Stat(c.String("db")); remoteURL(c) != "" || !errors.Is(err, fs.ErrNotExist) {
		return throughHolder(c, how, work)
	}
	folder, err := os.MkdirTemp("", "coney-dry-run-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, portable.RemoveAll(folder)) }()
	path := filepath.Join(folder, "scratch.db")
	// The file is created here, so that throughHolder does not announce it.
	if err := cmp.Or(os.WriteFile(path, nil, privateMode), c.Set("db", path)); err != nil {
		return err
	}
	return throughHolder(c, how, work)
}

func runDefinitionsExport(c *cli.Context) error {
	r := request("DEFINITIONS")
	if c.IsSet("vhost") {
		r = r.With("vhost", c.String("vhost"))
	}
	var text bytes.Buffer
	err := throughHolder(c, access{json: true, onlyReads: true}, func(l *link) error {
		reply, err := l.ask(c.Context, r, true)
		if err != nil {
			return err
		}
		return json.Indent(&text, []byte(reply.Get("body").Text()+"\n"), "", "  ")
	})
	if err != nil {
		return err
	}
	if warning := jsonx.Raw(text.String()).Get(rabbit.WarningMember); warning != "" {
		warn(c, "%s", warning.Text())
	}
	if path := c.Args().First(); path != "" && path != "-" {
		return writeDefinitions(c, path, text.Bytes())
	}
	out := newOutput(c)
	_, _ = out.Write(text.Bytes())
	return out.flush()
}

// writeDefinitions writes a private file. It overwrites only an empty file or JSON, so that a typing mistake cannot
// destroy a broker's file.
func writeDefinitions(c *cli.Context, path string, text []byte) error {
	if old, err := os.Open(path); err == nil {
		start, _ := io.ReadAll(io.LimitReader(old, 64))
		_ = old.Close()
		isJSON := bytes.HasPrefix(bytes.TrimSpace(textfile.Decode(start)), []byte("{"))
		if len(start) > 0 && !isJSON {
			return fmt.Errorf("%s exists, and does not hold definitions", path)
		}
	}
	if old, err := os.Stat(path); err == nil && old.Mode().IsRegular() {
		if err := os.Chmod(path, privateMode); err != nil {
			warn(c, "other users may be able to read the definitions: %v", err)
		}
	}
	return os.WriteFile(path, text, privateMode)
}
