package cli

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/console"
	"github.com/coney/coney/internal/server/httpd"
	"github.com/coney/coney/internal/ship/viewer"
	"github.com/coney/coney/transport/web"
	"github.com/coney/coney/transport/ws"
)

func openCommand() *cli.Command {
	return &cli.Command{
		Name: "open", Usage: "show a file in the web console, without changing it", ArgsUsage: "[FILE]",
		Description: "It prints the console's address, and runs until it is interrupted. Nothing in the file expires meanwhile.\n" +
			"The console asks for no login, so anyone on this machine can look.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "http", Value: "127.0.0.1:0", Usage: "the console's `ADDR` on this machine; port 0 is any free one"},
			shell.Switch("no-browser", "do not start a browser"),
			shell.IgnoredVhostFlag(),
			&cli.BoolFlag{Name: "json", Hidden: true},
		},
		Action: runOpen,
	}
}

func runOpen(c *cli.Context) (err error) {
	at, err := net.ResolveTCPAddr("tcp", c.String("http"))
	if err != nil || !at.IP.IsLoopback() {
		return shell.Usagef("--http: %q is not a loopback address such as 127.0.0.1:8080, which a console without a login needs", c.String("http"))
	}
	v, err := viewer.Open(c.Context, fileArgument(c))
	if err != nil {
		return asInterrupted(err)
	}
	listener, err := net.Listen("tcp", at.String())
	if err != nil {
		return errors.Join(fmt.Errorf("--http: %w", err), v.Close())
	}
	// Of the HTTP API only the downloads are served, since other routes could change the data.
	mux, api := http.NewServeMux(), web.Handler(v.Broker, web.Options{})
	mux.Handle("GET /api/snapshot", api)
	mux.Handle("GET /api/export", api)
	mux.Handle("/ws", ws.Handler(v.Broker, ws.Options{}))
	console.Mount(mux, httpd.Guard{})
	served := make(chan error, 1)
	go func() { served <- httpd.Serve(core.Of(v.Broker), listener, mux) }()

	url := "http://" + listener.Addr().String() + "/"
	_, _ = fmt.Fprintf(c.App.Writer, "%s is at %s until you press Ctrl-C\n", shell.Printable(fileArgument(c)), url)
	if v.IsPartial {
		warn(c, "this snapshot has only some of its source's messages; 'coney inspect' says more")
	}
	if !c.Bool("no-browser") {
		startBrowser(url)
	}
	select {
	case err = <-served:
		return errors.Join(err, v.Close())
	case <-c.Done():
	case <-v.Broker.Failed():
	}
	return errors.Join(v.Close(), <-served)
}

// startBrowser opens a page if there is a desktop. It ignores a failure, since the address has been printed.
func startBrowser(url string) {
	var cmd *exec.Cmd
	switch {
	case runtime.GOOS == "darwin":
		cmd = exec.Command("open", url)
	case runtime.GOOS == "windows":
		cmd = exec.Command("rundll32", "url.dll,FileProtocolHandler", url)
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		cmd = exec.Command("xdg-open", url)
	default:
		return
	}
	if err := cmd.Start(); err == nil {
		go cmd.Wait() //nolint:errcheck // This only reaps the process, which may run as long as the browser.
	}
}
