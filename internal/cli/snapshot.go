package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/option"
)

// toStandardOutput is the OUT of a snapshot that is not written to a file.
const toStandardOutput = "-"

func snapshotCommand() *cli.Command {
	return &cli.Command{
		Name: "snapshot", Usage: "write a compact copy of the file as it is now, to send to someone", ArgsUsage: "OUT",
		Description: "OUT is compressed if it ends in .zst, and - is standard output. With --url, a broken download resumes.\n" +
			"The broker goes on serving meanwhile. The copy has no credentials, and is frozen: nothing in it\n" +
			"expires or is forwarded until 'coney thaw'.\n\n" +
			"   coney snapshot fault.db.zst --url coneys://gw-7 --since 10m --key 'pump.#' --redact '$.driver.name'",
		Flags: selectionFlags(
			shell.Switch("credentials", "keep the credentials too, which makes it a backup"),
			shell.Switch("zstd", "compress it, whatever OUT ends in"),
			shell.Switch("force", "replace OUT if it exists")),
		Action: func(c *cli.Context) error { return inFlagTerms(asInterrupted(runSnapshot(c))) },
	}
}

func hasZstdName(path string) bool { return strings.HasSuffix(strings.ToLower(path), ".zst") }

func errNotCompressed(path string) error {
	return shell.Usagef("%s would not be compressed, since only 'coney snapshot' writes such a file: choose a name without .zst", path)
}

func runSnapshot(c *cli.Context) (err error) {
	target := snapshot.Target{Path: c.Args().First(), Replace: c.Bool("force")}
	options := snapshot.Options{Credentials: c.Bool("credentials"), Zstd: c.Bool("zstd") || hasZstdName(target.Path), Vhost: vhostOf(c)}
	if options.Options, err = selectionOptions(c, "origin"); err != nil {
		return err
	}
	if target.Path == toStandardOutput && (isTerminal(c.App.Writer) || c.Bool("json")) {
		return shell.Usagef("a snapshot is binary: send standard output to a file or a pipe, and leave out --json")
	}
	if c.IsSet("vhost") && len(options.Streams)+len(options.Queues) == 0 {
		warn(c, "the snapshot has every vhost; --vhost only says where --stream and --queue are")
	}
	far, err := remoteBroker(c)
	if err != nil {
		return err
	}
	var result snapshot.Result
	if far != nil {
		result, err = fetchSnapshot(c, far, target, options)
	} else {
		err = withReader(c, c.String("db"), func(f *reader.File) (err error) {
			if target.Path == toStandardOutput {
				result, err = snapshot.Stream(c.Context, f, standardOutput{c.App.Writer}, options)
			} else {
				result, err = snapshot.Write(c.Context, f, target, options)
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	warnOfAll(c, result.Notes)
	if target.Path == toStandardOutput {
		return nil
	}
	out := newOutput(c)
	if out.json {
		out.line(string(option.AppendMembers([]byte{'{'}, option.Pair{Name: "file", Text: target.Path},
			option.Pair{Name: "bytes", Text: strconv.FormatInt(result.Bytes, 10), Literal: true},
			option.Pair{Name: "messages", Text: strconv.FormatInt(result.Messages, 10), Literal: true})) + "}")
	} else {
		out.line("wrote " + shell.Printable(target.Path) + ", " + humanize.IBytes(uint64(result.Bytes)))
	}
	return out.flush()
}

// standardOutput marks the errors of a write as errOutput.
type standardOutput struct{ io.Writer }

func (w standardOutput) Write(b []byte) (int, error) {
	n, err := w.Writer.Write(b)
	if err != nil {
		err = fmt.Errorf("%w: %w", errOutput, err)
	}
	return n, err
}

// fork writes the frozen scratch copy that serve --fork runs on.
func fork(c *cli.Context, path string) error {
	return withReader(c, c.String("db"), func(f *reader.File) error {
		result, err := snapshot.Write(c.Context, f, snapshot.Target{Path: path}, snapshot.Options{})
		warnOfAll(c, result.Notes)
		return err
	})
}
