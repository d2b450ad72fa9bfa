package cli

import (
	"os"
	"os/exec"
	"runtime"
)

// startBrowser shows a page if there is a desktop. The address has been printed, so a failure costs nothing.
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
	if cmd.Start() == nil {
		go cmd.Wait() //nolint:errcheck // It may last as long as the browser, and is only reaped.
	}
}
