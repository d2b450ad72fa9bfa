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

// remoteURL returns the URL that a command acts on, as it was given, or "" if the command acts on a file. A flag
// overrides an environment variable, and CONEY_URL overrides CONEY_DB.
func remoteURL(c *cli.Context) string {
	if c.IsSet("db") {
		return ""
	}
	return cmp.Or(c.String("url"), os.Getenv("CONEY_URL"))
}

// vhostInURL returns the vhost that the path of remoteURL names. It returns "" if there is none, or if --vhost or
// CONEY_VHOST overrides it.
func vhostInURL(c *cli.Context) string {
	u, err := url.Parse(remoteURL(c))
	if err != nil || c.IsSet("vhost") {
		return "" // remoteBroker reports the error
	}
	return strings.TrimPrefix(u.Path, "/")
}

// vhostOf returns the vhost that a command acts in.
func vhostOf(c *cli.Context) string { return cmp.Or(vhostInURL(c), c.String("vhost")) }

// remoteBroker returns remoteURL parsed and with its password, or nil if the command acts on a file.
func remoteBroker(c *cli.Context) (*url.URL, error) {
	if c.String("url") != "" && c.IsSet("db") {
		return nil, shell.Usagef("--url and --db each name a broker; give one")
	}
	text := remoteURL(c)
	if text == "" {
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
	password, err := promptPassword(c, terminal, "Password: ")
	withPassword(u, password)
	return u, err
}

// withPassword sets a URL's password, unless the URL has one already.
func withPassword(u *url.URL, password string) {
	if _, known := u.User.Password(); !known && password != "" {
		u.User = url.UserPassword(u.User.Username(), password)
	}
}

// completeTarget adds the password from the environment to a forwarding rule's URL, and makes its certificate paths
// absolute. The broker uses the URL later, and from another folder.
func completeTarget(c *cli.Context, args []string) {
	u, err := remote.Parse(args[1])
	if err != nil {
		return // the broker reports the error
	}
	withPassword(u, os.Getenv(shell.TargetPasswordVariable))
	query := u.Query()
	for _, name := range certs.PathParameters {
		path := query.Get(name)
		full, err := filepath.Abs(path)
		if path == "" || err != nil {
			continue
		}
		query.Set(name, full)
		if remoteURL(c) != "" && !filepath.IsAbs(path) {
			warn(c, "the broker will read %s from %s on its own machine; give a full path if the file is elsewhere", name, full)
		}
	}
	u.RawQuery = strings.ReplaceAll(query.Encode(), "%2F", "/")
	args[1] = u.String()
	if remoteURL(c) == "" && certs.IsSecure(u) {
		warnIfCertificatesFail(c, u)
	}
}

// warnIfCertificatesFail does not refuse the rule, since its files may be installed later.
func warnIfCertificatesFail(c *cli.Context, u *url.URL) {
	files, _, _ := certs.FromURL(u) // the URL was checked when it was parsed
	if _, err := files.Client(); err != nil {
		warn(c, "the rule cannot connect until its certificates can be read: %v", err)
	}
}

// throughNetwork runs work on a link to a remote broker. If the link is lost and the broker is back in
// time, work runs again on a new link.
func throughNetwork(c *cli.Context, u *url.URL, how access, work func(*link) error) error {
	var lost time.Time
	for c.Err() == nil {
		l, err := dialBroker(c, u, how)
		if err == nil {
			err = work(l)
			_ = l.Close()
			if !errors.Is(err, proto.ErrLost) {
				return explainLoginRequired(err)
			}
			lost = time.Now()
		} else if c.Err() == nil && (time.Since(lost) > cmp.Or(how.reconnect, replyTimeout) || errors.Is(err, message.ErrDenied)) {
			return fmt.Errorf("%s://%s: %w", u.Scheme, u.Host, explainLoginRequired(err))
		}
		time.Sleep(yieldPause)
	}
	return errInterrupted
}

func dialBroker(c *cli.Context, u *url.URL, how access) (*link, error) {
	_, conn, err := remote.Connect(c.Context, u, replyTimeout)
	if err != nil {
		return nil, explainTLS(u, err)
	}
	l := newLink(conn, how.json)
	err = l.greet(c.Context, u.User, vhostOf(c))
	if err == nil {
		return l, nil
	}
	_ = conn.Close()
	if explained := explainTLS(u, err); explained != err { //nolint:errorlint // It asks whether the error was wrapped.
		err = explained
	} else if errors.Is(err, proto.ErrLost) && certs.IsSecure(u) {
		err = errors.New("the server hung up: it may want a certificate (?certfile=FILE), or not speak the line protocol there")
	} else if errors.Is(err, proto.ErrLost) {
		err = errors.New("the server hung up: it may want TLS (coneys://), or not speak the line protocol there")
	}
	return nil, err
}

// explainTLS says whose certificate has expired, if that is the cause of an error. It returns any other error unchanged.
func explainTLS(u *url.URL, err error) error {
	files, _, _ := certs.FromURL(u) // the URL was checked when it was parsed
	return files.Explain(err)
}

func explainLoginRequired(err error) error {
	if errors.Is(err, message.ErrDenied) && err.Error() == core.ErrNotLoggedIn.Error() {
		return fmt.Errorf("%w; name one in the URL, or put a token in %s", err, shell.PasswordVariable)
	}
	return err
}
