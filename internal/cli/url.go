package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/message"
)

// remoteBroker returns the broker that a command is to call, or nil if it acts on a file. A flag beats a
// variable, and CONEY_URL beats CONEY_DB.
func remoteBroker(c *cli.Context) (*url.URL, error) {
	text, namesFile := c.String("url"), c.IsSet("db")
	if text != "" && namesFile {
		return nil, shell.Usagef("--url and --db each name a broker; give one")
	}
	if text = cmp.Or(text, os.Getenv("CONEY_URL")); text == "" || namesFile {
		return nil, nil
	}
	u, err := remote.Parse(text)
	if u == nil || !strings.HasPrefix(u.Scheme, "coney") {
		return nil, shell.Usagef("--url is not a URL of the line protocol, such as coney://host:5680 or coneys://user@host:5681/vhost")
	} else if err != nil {
		return nil, shell.Usagef("--url: %w", err)
	}
	withPassword(u, os.Getenv(shell.PasswordVariable))
	if _, known := u.User.Password(); u.User == nil || known {
		return u, nil
	}
	terminal, ok := c.App.Reader.(*os.File)
	if !ok || !term.IsTerminal(int(terminal.Fd())) {
		return nil, shell.Usagef("--url names a user, so %s must have the password", shell.PasswordVariable)
	}
	password, err := promptUnseen(c, terminal, "Password: ")
	withPassword(u, password)
	return u, err
}

// withPassword gives a URL a password, unless it has one.
func withPassword(u *url.URL, password string) {
	if _, known := u.User.Password(); !known && password != "" {
		u.User = url.UserPassword(u.User.Username(), password)
	}
}

// completeTarget makes a forwarding rule's URL fit to be used later, and from another folder.
func completeTarget(args []string) {
	u, err := remote.Parse(args[1])
	if err != nil {
		return // the broker says what is wrong
	}
	withPassword(u, os.Getenv(shell.TargetPasswordVariable))
	query := u.Query()
	for _, name := range certs.PathParameters {
		if full, err := filepath.Abs(query.Get(name)); err == nil && query.Get(name) != "" {
			query.Set(name, full)
		}
	}
	u.RawQuery = strings.ReplaceAll(query.Encode(), "%2F", "/")
	args[1] = u.String()
}

// throughNetwork runs work on a link to a broker, and again on a new one if that is lost and the broker
// is back in time.
func throughNetwork(c *cli.Context, u *url.URL, how access, work func(*link) error) error {
	vhost := c.String("vhost")
	if !c.IsSet("vhost") {
		vhost = cmp.Or(strings.TrimPrefix(u.Path, "/"), core.DefaultVhost)
	}
	var lost time.Time
	for c.Err() == nil {
		l, err := call(c, u, how, vhost)
		if err == nil {
			err = work(l)
			if _ = l.Close(); !errors.Is(err, proto.ErrLost) {
				return explainStranger(err)
			}
			lost = time.Now()
		} else if c.Err() == nil && (time.Since(lost) > answerPatience || errors.Is(err, message.ErrDenied)) {
			return fmt.Errorf("%s://%s: %w", u.Scheme, u.Host, explainStranger(err))
		}
		time.Sleep(yieldPause)
	}
	return errInterrupted
}

func call(c *cli.Context, u *url.URL, how access, vhost string) (*link, error) {
	_, conn, err := remote.Connect(c.Context, u, answerPatience)
	if err != nil {
		return nil, err
	}
	l := newLink(conn, how.json)
	if err = l.greet(c.Context, u.User, vhost); err == nil {
		return l, nil
	}
	if _ = conn.Close(); errors.Is(err, proto.ErrLost) && certs.IsSecure(u) {
		err = errors.New("the server hung up: it may want a certificate (?certfile=FILE), or not speak the line protocol there")
	} else if errors.Is(err, proto.ErrLost) {
		err = errors.New("the server hung up: it may want TLS (coneys://), or not speak the line protocol there")
	}
	return nil, err
}

func explainStranger(err error) error {
	if errors.Is(err, message.ErrDenied) && err.Error() == core.ErrStranger.Error() {
		return fmt.Errorf("%w; name one in the URL, or put a token in %s", err, shell.PasswordVariable)
	}
	return err
}
