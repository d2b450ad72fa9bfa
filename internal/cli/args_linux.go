package cli

import (
	"os"
	"regexp"
	"strings"
	"unsafe"
)

var passwordInURL = regexp.MustCompile(`^(?:--?[a-z]+=)?[A-Za-z]+://[^:/@]*:(.+)@`)

// TakeArgs returns the process's arguments. It overwrites the passwords in their URLs, so that ps does not show them.
func TakeArgs() (args []string) {
	for _, arg := range os.Args[1:] {
		args = append(args, strings.Clone(arg))
		if at := passwordInURL.FindStringSubmatchIndex(arg); at != nil {
			// On Linux the strings of os.Args point to the memory that the kernel shows as the command line.
			copy(unsafe.Slice(unsafe.StringData(arg), len(arg))[at[2]:], strings.Repeat("x", at[3]-at[2])) //nolint:gosec // As above.
		}
	}
	return args
}
