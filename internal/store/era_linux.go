package store

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// bootAndFile returns text that differs for each boot and for each copy of the file. It includes the host name, since
// containers share a boot id.
func bootAndFile(path string) (place string, known bool) {
	var file unix.Stat_t
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || len(boot) == 0 || unix.Stat(path, &file) != nil {
		return "", false
	}
	host, err := os.Hostname()
	return fmt.Sprintln(string(boot), host, file.Dev, file.Ino, path), err == nil
}
