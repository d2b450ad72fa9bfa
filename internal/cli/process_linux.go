package cli

import (
	"os/exec"
	"runtime"
	"syscall"
)

// runAsDependent runs a command that is killed if this process dies, since its job then goes to another worker.
func runAsDependent(cmd *exec.Cmd) error {
	runtime.LockOSThread() // Linux sends the signal when the thread that started the command ends
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	return cmd.Run()
}
