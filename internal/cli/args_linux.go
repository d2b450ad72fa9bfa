package cli

import (
	"os"
	"regexp"
	"strings"
	"unsafe"
)

var passwordInURL = regexp.MustCompile(`^(?:--?[a-z]+=)?(?:coney|amqp|redis)s?://[^:/@]*:(.+)@`)

// TakeArgs returns the process's arguments, and blots out the passwords of their URLs in what ps shows.
func TakeArgs() (args []string) {
	for _, arg := range os.Args[1:] {
		args = append(args, strings.Clone(arg))
		if at := passwordInURL.FindStringSubmatchIndex(arg); at != nil {
			// On Linux these strings are the very bytes that the kernel shows.
			copy(unsafe.Slice(unsafe.StringData(arg), len(arg))[at[2]:], strings.Repeat("x", at[3]-at[2])) //nolint:gosec // As above.
		}
	}
	return args
}
