package cli

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/build"
)

func versionCommand() *cli.Command {
	return &cli.Command{Name: "version", Usage: "print the version and the commit", Action: func(c *cli.Context) error {
		out := newOutput(c)
		about := struct {
			Version  string `opt:"version,always"`
			Commit   string `opt:"commit"`
			Go       string `opt:"go"`
			Platform string `opt:"platform"`
		}{build.Version(), build.Commit(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		if out.json {
			out.line(option.JSON(about))
		} else {
			out.line(fmt.Sprintf("coney %s (commit %s, %s, %s)", about.Version, cmp.Or(about.Commit, "unknown"), about.Go, about.Platform))
		}
		return out.flush()
	}}
}
