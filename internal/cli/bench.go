package cli

import (
	"fmt"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/bench"
	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
)

func benchCommand() *cli.Command {
	return &cli.Command{
		Name: "bench", Usage: "measure rates and latencies on this disk",
		Description: "It works on a scratch file in the folder of --db, and removes that afterwards. Your own file is not opened.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "size", Value: "128", Usage: "the `SIZE` of each body"},
			&cli.StringFlag{Name: "duration", Value: "2s", Usage: "how long each workload publishes, as a `DURATION`"},
			&cli.StringFlag{Name: "max-bytes", Value: "128MiB", Usage: "the most that each workload publishes, as a `SIZE`"},
			&cli.StringFlag{Name: "sync", Value: "always", Usage: "as for serve: always, or a `DURATION`"},
			shell.IgnoredVhostFlag(),
		},
		Action: runBench,
	}
}

func benchSettings(c *cli.Context) (s bench.Settings, err error) {
	size, err := option.ParseSize(c.String("size"))
	if err != nil || size > core.DefaultMaxMessageBytes {
		return s, shell.Usagef("--size: %q is not a size of up to 16MiB", c.String("size"))
	}
	s.Folder, s.BodyBytes = filepath.Dir(c.String("db")), int(size)
	if s.Duration, err = durationFlag(c, "duration"); err != nil {
		return s, err
	}
	if s.MaxBytes, err = option.ParseSize(c.String("max-bytes")); err != nil {
		return s, shell.Usagef("--max-bytes: %w", err)
	}
	if text := c.String("sync"); text != "always" {
		if s.Sync, err = option.ParseDuration(text); err != nil {
			return s, shell.Usagef("--sync: %w, or always", err)
		}
	}
	return s, nil
}

func runBench(c *cli.Context) error {
	settings, err := benchSettings(c)
	if err != nil {
		return err
	}
	var results []jsonx.Raw
	out, watched := newOutput(c), isTerminal(c.App.ErrWriter)
	err = bench.Run(c.Context, settings, func(r bench.Result) {
		results = append(results, jsonx.Raw(option.JSON(r)))
		if watched {
			_, _ = fmt.Fprintf(c.App.ErrWriter, "\r\x1b[Kmeasured %s", r.Workload)
		}
	})
	if watched {
		_, _ = fmt.Fprint(c.App.ErrWriter, "\r\x1b[K")
	}
	if c.Err() != nil {
		return errInterrupted
	} else if err != nil {
		return err
	}
	if !out.json {
		out.sparseTable([]string{"workload", "msg/s", "p50-us", "p99-us", "p99.9-us", "max-us", "written/msg"}, results)
	}
	for i := 0; out.json && i < len(results); i++ {
		out.line(string(results[i]))
	}
	return out.flush()
}
