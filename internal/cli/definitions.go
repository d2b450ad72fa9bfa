package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/textfile"
)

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
	verb := "imported"
	if c.Bool("dry-run") {
		r, verb = r.With("dry-run", "true"), "would import"
	}
	var reply jsonx.Raw
	err = throughHolder(c, access{json: true, create: true}, func(l *link) (err error) {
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
	out.line(verb + " " + strings.Join(counts, ", "))
	return out.flush()
}

func runDefinitionsExport(c *cli.Context) error {
	var text bytes.Buffer
	err := throughHolder(c, access{json: true, onlyReads: true}, func(l *link) error {
		reply, err := l.ask(c.Context, request("DEFINITIONS"), true)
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
		return writeDefinitions(path, text.Bytes())
	}
	out := newOutput(c)
	_, _ = out.Write(text.Bytes())
	return out.flush()
}

// writeDefinitions writes a file. It overwrites only an empty file or JSON, so that a typing mistake cannot destroy a
// broker's file.
func writeDefinitions(path string, text []byte) error {
	if old, err := os.Open(path); err == nil {
		start, _ := io.ReadAll(io.LimitReader(old, 64))
		_ = old.Close()
		isJSON := bytes.HasPrefix(bytes.TrimSpace(textfile.Decode(start)), []byte("{"))
		if len(start) > 0 && !isJSON {
			return fmt.Errorf("%s exists, and does not hold definitions", path)
		}
	}
	return os.WriteFile(path, text, 0o600)
}
