package cli

import (
	"context"
	"os/exec"
	"syscall"
)

// restoreSignals does nothing, since a Windows program inherits no signal handling.
func restoreSignals() {}

// runInOwnGroup runs a command in a process group of its own, which a console's Ctrl-C does not reach. If the command's
// context ends, the command is killed, but not its children.
func runInOwnGroup(_ context.Context, cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
	return cmd.Run()
}
