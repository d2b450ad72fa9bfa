//go:build !linux && !windows && !darwin && !freebsd && !netbsd && !openbsd

package outbox

import "errors"

const idlePoll = unwatchedPoll

// watcher is not implemented on this system, so the table is polled.
type watcher struct{}

func newWatcher(string) (*watcher, error) { return nil, errors.ErrUnsupported }

func (*watcher) wait() error { return errors.ErrUnsupported }
func (*watcher) interrupt()  {}
func (*watcher) close()      {}
