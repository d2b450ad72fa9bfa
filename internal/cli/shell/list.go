package shell

import (
	"flag"
	"strings"

	"github.com/urfave/cli/v2"
)

// ListFlag is a flag that may be repeated. Unlike the flag that it embeds, it does not split a value at commas. Read it
// with List.
type ListFlag struct{ cli.StringSliceFlag }

// Repeated makes a ListFlag. A list has no default, aliases or variables.
func Repeated(f cli.StringSliceFlag) *ListFlag { return &ListFlag{f} }

// Apply adds the flag to a set.
func (f *ListFlag) Apply(set *flag.FlagSet) error {
	set.Var(&listValue{keepSpace: f.KeepSpace}, f.Name, f.Usage)
	return nil
}

// List returns the values of a ListFlag, or nil if the command has no such flag.
func List(c *cli.Context, name string) []string {
	values, _ := c.Value(name).([]string)
	return values
}

type listValue struct {
	values    []string
	keepSpace bool
}

func (l *listValue) Set(value string) error {
	if !l.keepSpace {
		value = strings.TrimSpace(value)
	}
	l.values = append(l.values, value)
	return nil
}

func (l *listValue) Get() any { return l.values }

func (l *listValue) String() string { return strings.Join(l.values, " ") }
