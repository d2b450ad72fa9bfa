// Package shell holds what the client commands and the server share: flags, environment variables, usage errors, and
// the escaping of text for a terminal.
package shell

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/urfave/cli/v2"
)

// These environment variables have no flags, since any user of the machine can read a command line.
const (
	PasswordVariable       = "CONEY_PASSWORD"
	TargetPasswordVariable = "CONEY_TARGET_PASSWORD"
	SecretVariable         = "CONEY_CLUSTER_SECRET"
)

// VhostVariable is the environment variable of --vhost.
const VhostVariable = "CONEY_VHOST"

// UsageError is the error for a command line that cannot be understood.
type UsageError struct{ error }

// Usagef returns a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Switch returns a flag that takes no value.
func Switch(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

// IgnoredVhostFlag is --vhost for a command that does not act in one vhost. Scripts pass the flag to every command, so
// such a command does not refuse it. It warns with IgnoredVhostWarning if the flag has a value.
func IgnoredVhostFlag() cli.Flag {
	return &cli.StringFlag{Name: "vhost", EnvVars: []string{VhostVariable}, Hidden: true}
}

// IgnoredVhostWarning is the warning of a command that has IgnoredVhostFlag.
const IgnoredVhostWarning = "--vhost and " + VhostVariable + " have no effect on this command, which does not act in one vhost"

// FindFlag returns the flag with this name, or nil.
func FindFlag(flags []cli.Flag, name string) cli.Flag {
	if i := slices.IndexFunc(flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) }); i >= 0 {
		return flags[i]
	}
	return nil
}

// Printable returns text on one line. It escapes every character that could control a terminal.
func Printable(text string) string { return Escape(text, "") }

// Escape is like Printable, but does not escape the characters in kept.
func Escape(text, kept string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		isInvalid := r == utf8.RuneError && size == 1
		unsafe := isInvalid || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
		if unsafe && !strings.ContainsRune(kept, r) {
			quoted := strconv.QuoteToASCII(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// ReadFile reads a whole file. It refuses a file of more than limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	text, err := Read(path, f, limit)
	return text, errors.Join(err, f.Close())
}

// Read is like ReadFile for an open reader. name is used in the error.
func Read(name string, r io.Reader, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(text)) > limit {
		err = fmt.Errorf("%s is longer than %d bytes", name, limit)
	}
	return text, err
}
