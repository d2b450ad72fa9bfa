package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/proto"
)

func userCommands() []*cli.Command {
	users := commandGroup("user", "add, list and delete users, and say what each may do",
		admin{name: "list", verb: "USERS", kind: lists, result: "name admin password tokens origin! tag"},
		admin{name: "tie", verb: "TIE", kind: changes},
		admin{name: "untie", verb: "UNTIE", kind: changes},
		admin{name: "role", verb: "ROLE", kind: changes},
		admin{name: "grant", verb: "GRANT", kind: changes},
		admin{name: "revoke", verb: "REVOKE", kind: changes},
		admin{name: "permissions", verb: "PERMISSIONS", kind: lists, result: "user vhost configure write read"},
		admin{name: "set-topic-permission", verb: "TOPIC-PERMISSION", kind: changes},
		admin{name: "delete-topic-permission", verb: "DELETE-TOPIC-PERMISSION", kind: changes},
		admin{name: "topic-permissions", verb: "TOPIC-PERMISSIONS", kind: lists, result: "user vhost exchange write read"},
		admin{name: "delete", verb: "DELETE-USER", kind: changes})
	users.Subcommands = slices.Insert(users.Subcommands, 0, &cli.Command{
		Name: "add", Usage: "create a user, with a password from a prompt or standard input", ArgsUsage: "NAME",
		Description: "From the first user on, every client must log in. Commands on the file itself need no login.",
		Flags:       slices.Concat(verbFlags("USER"), verbFlags("GRANT"), []cli.Flag{noPasswordFlag()}), Action: runUserAdd,
	}, &cli.Command{
		Name: "passwd", Usage: "change a user's password, from a prompt or standard input", ArgsUsage: "NAME",
		Flags: []cli.Flag{noPasswordFlag()}, Action: runPasswd,
	})
	tokens := commandGroup("token", "create, list and revoke tokens, which log in as a user",
		admin{name: "list", verb: "TOKENS", kind: lists, result: "user name created expires"},
		admin{name: "delete", verb: "DELETE-TOKEN", kind: changes})
	tokens.Subcommands = slices.Insert(tokens.Subcommands, 0, &cli.Command{
		Name: "create", Usage: "make a token and print it; it cannot be shown again", ArgsUsage: "USER",
		Flags: verbFlags("TOKEN"), Action: runTokenCreate,
	})
	return []*cli.Command{users, tokens, admin{name: "whoami", verb: "WHOAMI", kind: describes}.command()}
}

func noPasswordFlag() cli.Flag {
	return &cli.BoolFlag{Name: "no-password", Usage: "let the user log in only by token or certificate", DisableDefaultText: true}
}

// withNewPassword returns a request about the user that the command names. It reads a password for the request, unless
// --no-password is set.
func withNewPassword(c *cli.Context, verb string) (proto.Request, error) {
	r, err := newRequest(c, verb, c.Args().First())
	if err != nil || c.Bool("no-password") {
		return r, err
	}
	secret, err := readNewPassword(c)
	return r.With("password", secret), err
}

func readNewPassword(c *cli.Context) (string, error) {
	if f, ok := c.App.Reader.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		first, err := promptPassword(c, f, "New password: ")
		if err != nil {
			return "", err
		}
		second, err := promptPassword(c, f, "Again: ")
		if err == nil && first != second {
			err = errors.New("the two passwords differ")
		}
		return first, err
	}
	line, err := bufio.NewReader(io.LimitReader(c.App.Reader, 2*password.MaxBytes)).ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return "", fmt.Errorf("cannot read the password: %w", err)
	}
	line = strings.TrimPrefix(strings.TrimRight(line, "\r\n"), "\ufeff")
	if line == "" {
		return "", errors.New("standard input has no password; --no-password is for a user who logs in by token or certificate")
	}
	return line, nil
}

// promptPassword reads a line from a terminal without echo. It restores the terminal's mode even after an interrupt.
func promptPassword(c *cli.Context, terminal *os.File, prompt string) (string, error) {
	state, err := term.MakeRaw(int(terminal.Fd()))
	if err != nil {
		return "", err
	}
	line, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{terminal, c.App.ErrWriter}, "").ReadPassword(prompt)
	if errors.Is(err, io.EOF) {
		err = errInterrupted
	}
	return line, errors.Join(err, term.Restore(int(terminal.Fd()), state))
}

func runUserAdd(c *cli.Context) error {
	name := c.Args().First()
	rights := auth.Rights{Configure: c.String("configure"), Write: c.String("write"), Read: c.String("read")}
	if err := errors.Join(auth.Account{Name: name, Tags: shell.List(c, "tag"), Origin: c.String("origin")}.Check(), rights.Check()); err != nil {
		return shell.Usagef("%w", err)
	}
	if c.IsSet("origin") && c.String("origin") == "" {
		return shell.Usagef("--origin is empty")
	}
	add, err := withNewPassword(c, "USER")
	if err != nil {
		return err
	}
	steps := []proto.Request{add}
	if rights != (auth.Rights{}) {
		grant, err := newRequest(c, "GRANT", name)
		if err != nil {
			return err
		}
		steps = append(steps, grant)
	}
	if err := askEach(c, access{json: true, create: true}, steps...); err != nil {
		return err
	}
	if len(steps) == 1 && !c.Bool("admin") && !c.IsSet("tag") {
		_, _ = fmt.Fprintln(c.App.ErrWriter, "coney: the user may do nothing yet; see coney user grant --help")
	}
	return nil
}

// askEach sends the requests in order, each once. If the file's holder changes, it continues with the next request.
func askEach(c *cli.Context, how access, steps ...proto.Request) error {
	return throughHolder(c, how, func(l *link) error {
		for ; len(steps) > 0; steps = steps[1:] {
			if _, err := l.ask(c.Context, steps[0], false); err != nil {
				return err
			}
		}
		return nil
	})
}

func runPasswd(c *cli.Context) error {
	r, err := withNewPassword(c, "PASSWORD")
	if err != nil {
		return err
	}
	return askEach(c, access{json: true}, r)
}

func runTokenCreate(c *cli.Context) error {
	r, err := newRequest(c, "TOKEN", c.Args().First())
	if err != nil {
		return err
	}
	out := newOutput(c)
	return throughHolder(c, access{json: true}, func(l *link) error {
		reply, err := l.ask(c.Context, r, false)
		if err != nil {
			return err
		}
		if out.json {
			out.line(string(withoutMembers(reply, "ok")))
		} else {
			out.line(reply.Get("token").Text())
		}
		return out.flush()
	})
}
