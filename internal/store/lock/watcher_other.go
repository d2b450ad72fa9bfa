//go:build !linux

package lock

import "errors"

// watcher is implemented only on Linux. On other systems it would have to open the database, and closing that
// descriptor would drop SQLite's locks.
type watcher struct{}

func newWatcher() (*watcher, error) { return nil, errors.ErrUnsupported }

func (*watcher) watchName(string)     {}
func (*watcher) watchContents(string) {}
func (*watcher) watchFolder(string)   {}
func (*watcher) wait() error          { return errors.ErrUnsupported }
func (*watcher) close()               {}
