// Package build reports coney's version and commit, from the build information that the Go tool puts in the binary.
package build

import (
	"regexp"
	"runtime/debug"
	"sync"
)

const module = "github.com/coney/coney"

var info = sync.OnceValue(func() *debug.BuildInfo {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info
	}
	return &debug.BuildInfo{}
})

// Version returns the version of coney's module, whether that is the main module or an app's dependency.
func Version() string {
	for _, m := range append([]*debug.Module{&info().Main}, info().Deps...) {
		if m.Path == module && m.Version != "" && m.Version != "(devel)" {
			return m.Version
		}
	}
	return "devel"
}

// untagged finds the commit at the end of an untagged version. A binary from go install has no vcs.revision setting.
var untagged = regexp.MustCompile(`\d{14}-([0-9a-f]{12})`)

// Commit returns the commit that the program was built from, or "".
func Commit() string {
	for _, s := range info().Settings {
		if s.Key == "vcs.revision" && info().Main.Path == module {
			return s.Value
		}
	}
	if m := untagged.FindStringSubmatch(Version()); m != nil {
		return m[1]
	}
	return ""
}
