package store

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// whereabouts tells this boot from all others, and the file from its copies. Containers share a boot, but seldom a name.
func whereabouts(path string) (place string, known bool) {
	var file unix.Stat_t
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || len(boot) == 0 || unix.Stat(path, &file) != nil {
		return "", false
	}
	host, err := os.Hostname()
	return fmt.Sprintln(string(boot), host, file.Dev, file.Ino, path), err == nil
}
