//go:build unix

package cli

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// restoreSignals stops commands from inheriting the ignored SIGPIPE. This process still survives that signal.
func restoreSignals() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// runInOwnGroup runs a command in a process group of its own, which a terminal's Ctrl-C does not reach. If ctx ends, the
// group gets SIGTERM, and then SIGKILL once the command has exited or its WaitDelay has passed.
func runInOwnGroup(ctx context.Context, cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	err := runAsDependent(cmd)
	if ctx.Err() != nil && cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it fails if the group is empty
	}
	return err
}
