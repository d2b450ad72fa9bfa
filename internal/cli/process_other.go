//go:build unix && !linux

package cli

import "os/exec"

// runAsDependent only runs the command. On this system it goes on if this process is killed.
func runAsDependent(cmd *exec.Cmd) error { return cmd.Run() }
