package cluster

// worker runs one job at a time that uses the disk, so that the goroutine that drives Raft never does.
type worker struct {
	// busy belongs to the goroutine that drives Raft.
	busy  bool
	watch watch
	// err is why the last job failed. Read it only when no job runs.
	err error
}

// startJob runs job on a worker that is not busy, and then done on the goroutine that drives Raft. A job
// that fails stops the node.
func (n *Node) startJob(w *worker, job func() error, done func()) {
	w.busy = true
	n.workers.Go(func() {
		w.watch.begin(n.device)
		w.err = job()
		w.watch.end()
		if n.must(w.err) {
			n.post(func() {
				w.busy = false
				done()
			})
		}
	})
}
