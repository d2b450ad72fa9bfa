package outbox

import "sync"

// watch sends on changed after each write to the WAL of the database at path, and when those files come or go. It never
// opens the database or its -shm file.
func watch(path string, changed chan<- struct{}) (stop func(), err error) {
	w, err := newWatcher(path)
	if err != nil {
		return nil, err
	}
	stopping := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for w.wait() == nil {
			select {
			case changed <- struct{}{}: // while this blocks, the system merges the events
			case <-stopping:
				return
			}
		}
	})
	return func() {
		close(stopping)
		w.interrupt()
		watching.Wait()
		w.close()
	}, nil
}

// signal sends on a channel, unless a signal is waiting there already.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
