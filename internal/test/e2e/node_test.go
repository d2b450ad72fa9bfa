package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

// tool returns a command that runs another program in the shell's folder, with coney on its PATH.
func (s shell) tool(program string, args ...string) *exec.Cmd {
	s.Helper()
	s.program = brokertest.Program(s.T, program)
	return s.with("PATH=" + s.path("bin") + string(os.PathListSeparator) + os.Getenv("PATH")).command(args...)
}

// runTool runs another program, which must succeed, and returns its standard output.
func (s shell) runTool(program string, args ...string) string {
	s.Helper()
	var log strings.Builder
	cmd := s.tool(program, args...)
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		s.Fatalf("%s %v: %v\n%s\n%s", program, args, err, out, &log)
	}
	return string(out)
}

// installNpmPackage unpacks the packages as npm would. Compressing the binary would take seconds, so the package is
// made with an empty file, which a link then replaces. packaging/check-npm installs the real packages with npm.
func (s shell) installNpmPackage() {
	s.Helper()
	s.write("empty", "")
	s.runTool("bash", s.inRepository("packaging/npm/pack"), "packed", "0.0.0", runtime.GOOS+"/"+runtime.GOARCH+"=empty")
	tarballs, err := filepath.Glob(s.path("packed/*.tgz"))
	brokertest.Must(s, err)
	for _, tarball := range tarballs {
		name := strings.TrimSuffix(filepath.Base(tarball), "-0.0.0.tgz")
		folder := s.path("node_modules/" + name)
		brokertest.Must(s, os.MkdirAll(folder, 0o700))
		s.runTool("tar", "-xzf", tarball, "-C", folder, "--strip-components=1")
		if name != "coney" {
			brokertest.Must(s, os.Remove(filepath.Join(folder, "coney")))
			brokertest.Must(s, os.Symlink(binary, filepath.Join(folder, "coney")))
		}
	}
}

func TestTheNpmPackage(t *testing.T) {
	s := newShell(t)
	s.installNpmPackage()
	s.write("child.test.mjs", s.read(s.inRepository("packaging/npm/testdata/child.test.mjs")))
	t.Log(s.runTool("node", "--test-reporter=spec", "child.test.mjs"))
}
