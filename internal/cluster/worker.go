package cluster

// worker runs jobs that use the disk, one at a time, so that the goroutine that drives Raft never waits for the disk.
type worker struct {
	// busy belongs to the goroutine that drives Raft.
	busy  bool
	watch stallWatch
	// err is why the last job failed. Read it only when no job runs.
	err error
}

// startJob runs job on w, which must not be busy, and then runs done on the goroutine that drives Raft. A job that
// fails stops the node.
func (n *Node) startJob(w *worker, job func() error, done func()) {
	w.busy = true
	n.workers.Go(func() {
		w.watch.begin(n.device)
		w.err = job()
		w.watch.end()
		if n.okOrHalt(w.err) {
			n.post(func() {
				w.busy = false
				done()
			})
		}
	})
}
