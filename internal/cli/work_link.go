package cli

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/message"
)

const (
	// redeliveryTimeout is how long a new link has to deliver the jobs that the last link left unsettled.
	redeliveryTimeout = time.Second
	// shutdownWait is how long commands may finish before their jobs are given back to a broker that is shutting down.
	// The broker waits for a second.
	shutdownWait = 500 * time.Millisecond
	// failedCommitPause is how long a worker waits before it connects again after a failed commit.
	failedCommitPause = time.Second
)

// workFrame is what a worker needs of a frame, since the link reuses the frame's memory.
type workFrame struct {
	kind proto.Kind
	word string // the consumer of a reply or a message, or the kind of a notice
	tag  string
	job  *workJob // nil unless the frame is a message
	err  error
}

// workLink is a worker's state on one link.
type workLink struct {
	*worker
	link *link

	awaited      []func(workFrame) error // a handler for each command that awaits its reply
	isConsuming  bool                    // CONSUME has been sent, and the consumer has not ended
	consumer     string                  // the reply to that CONSUME
	drained      bool
	hadJobs      bool // a job has come since the last time that the queue was drained
	shuttingDown bool
	redeliveries <-chan time.Time // ends the wait for the last link's jobs
	shutdownDue  <-chan time.Time // ends the shutdownWait
}

// workOn works until the worker is done or the link is lost.
func (w *worker) workOn(commands context.Context, l *link) error {
	// Each job causes only a few frames. So the reader never waits, and a write cannot deadlock with the broker's output.
	frames := make(chan workFrame, 8*w.concurrency+8)
	go readWorkFrames(l, frames)
	err := (&workLink{worker: w, link: l}).run(commands, frames)
	_ = l.Close()
	for range frames { // until the reader has ended
	}
	w.jobs = slices.DeleteFunc(w.jobs, func(j *workJob) bool { return !j.isStarted() })
	for _, j := range w.jobs {
		j.tag, j.isSettling = "", false
	}
	if errors.Is(err, message.ErrOutcomeUnknown) || errors.Is(err, message.ErrNoSpace) {
		w.log.Warn("the broker could not write; connecting again", "cause", err)
		time.Sleep(failedCommitPause)
		return proto.ErrLost
	}
	return err
}

func readWorkFrames(l *link, frames chan<- workFrame) {
	defer close(frames)
	for {
		kind, err := l.Receive()
		f := workFrame{kind: kind, err: err}
		if kind != proto.Reply || err == nil { // an error reply leaves the last frame in place
			f.word, f.tag = l.Word(0, ""), l.Option("tag")
		}
		if kind == proto.Message {
			deliveries, _ := strconv.Atoi(l.Option("deliveries")) // a first delivery has none
			f.job = &workJob{id: identity{l.Option("position"), l.Option("time")}, tag: l.Word(1, "tag"), jobInput: jobInput{
				body: l.Frame.Body, key: l.Option("key"), unique: l.Option("header." + message.UniqueHeader), attempt: deliveries + 1,
				replyTo: l.Option("reply-to"), correlationID: l.Option("correlation-id"),
			}}
		}
		frames <- f
		if kind == "" && err != nil {
			return
		}
	}
}

func (k *workLink) run(commands context.Context, frames <-chan workFrame) error {
	interrupted := k.interrupted
	for {
		isStopping := k.isInterrupted() // read once, so that the steps below agree
		k.adjustConsumer(isStopping)
		k.advanceJobs(commands, isStopping)

		isIdle := len(k.jobs) == 0 && !k.isConsuming
		var silence <-chan time.Time
		switch {
		case len(k.awaited) > 0:
			silence = time.After(replyTimeout)
		case isIdle && k.drained && k.hadJobs && !isStopping: // the last jobs may have published more
			k.drained, k.hadJobs = false, false
			continue
		case isIdle && (isStopping || k.drained):
			return nil
		case k.shuttingDown && !slices.ContainsFunc(k.jobs, isDelivered):
			return proto.ErrShuttingDown
		}

		select {
		case f := <-frames:
			if err := k.handle(f); err != nil {
				return err
			}
		case j := <-k.finished:
			j.isFinished = true
			k.running--
		case <-k.redeliveries:
			k.abandon(isUndelivered)
		case <-k.shutdownDue:
			k.giveBackRunning()
		case <-interrupted:
			interrupted = nil
		case <-silence:
			return proto.ErrLost
		}
	}
}

func isDelivered(j *workJob) bool   { return j.tag != "" }
func isUndelivered(j *workJob) bool { return j.tag == "" }

// adjustConsumer starts or cancels the consumer. A worker that is stopping consumes only to get its own jobs again.
func (k *workLink) adjustConsumer(isStopping bool) {
	isWanted := !k.drained && (!isStopping || slices.ContainsFunc(k.jobs, isUndelivered))
	isBusy := k.running > len(k.jobs) // commands whose jobs were taken away have yet to end
	switch {
	case k.shuttingDown:
	case isWanted && !k.isConsuming && !isBusy:
		k.isConsuming, k.consumer = true, ""
		k.send(k.consume, func(reply workFrame) error {
			k.consumer, k.redeliveries = reply.word, time.After(redeliveryTimeout)
			return reply.err
		})
	case !isWanted && k.isConsuming && k.consumer != "":
		k.isConsuming = false
		k.send(request("CANCEL", k.consumer), func(workFrame) error { return nil }) // it fails if the consumer has just ended
	}
}

// advanceJobs starts the jobs that can start, and settles those that have a result or must be given back.
func (k *workLink) advanceJobs(commands context.Context, isStopping bool) {
	for _, j := range k.jobs {
		switch {
		case j.tag == "" || j.isSettling:
		case j.isFinished:
			k.settle(j, j.result)
		case j.isStarted():
		case k.shuttingDown || isStopping && !k.isConsuming:
			k.settle(j, jobResult{outcome: core.Unseen})
		case !isStopping && k.running < k.concurrency:
			k.start(commands, j, k.link.MaxMessageBytes)
		}
	}
}

// giveBackRunning returns the unsettled jobs to the queue, and lets their commands go on.
func (k *workLink) giveBackRunning() {
	for _, j := range k.jobs {
		if j.tag != "" && !j.isSettling {
			k.send(request("NACK", j.tag).With("uncharged", "true"), func(workFrame) error { return nil }) // if it fails, the attempt counts
			j.tag = ""
		}
	}
}

// settle sends a job's reply, if it has one, and its result.
func (k *workLink) settle(j *workJob, result jobResult) {
	r := request("ACK", j.tag)
	switch result.outcome {
	case core.Requeue:
		r = request("NACK", j.tag).With("error", result.errorText())
	case core.Reject:
		r = request("REJECT", j.tag).With("error", result.errorText())
	case core.GiveBack:
		r = request("NACK", j.tag).With("uncharged", "true")
	case core.Unseen:
		r = request("NACK", j.tag).With("unseen", "true")
	case core.Ack:
		if j.replyTo != "" {
			k.reply(j, result.reply)
		}
	}
	j.isSettling = true
	k.send(r, func(reply workFrame) error {
		wasTakenBack := errors.Is(reply.err, message.ErrInvalid)
		if reply.err != nil && !wasTakenBack {
			return reply.err
		}
		k.jobs = slices.DeleteFunc(k.jobs, func(other *workJob) bool { return other == j })
		return nil
	})
}

func (k *workLink) reply(j *workJob, body []byte) {
	r := request("PUBLISH", j.replyTo)
	if j.correlationID != "" {
		r = r.With("correlation-id", j.correlationID)
	}
	k.write(proto.AppendBody(r.AppendHead(nil), body), func(reply workFrame) error {
		if reply.err != nil && !errors.Is(reply.err, message.ErrNotFound) { // a requester need not wait for its reply
			k.log.Warn("a job's reply was refused", "cause", reply.err)
		}
		return nil
	})
}

func (k *workLink) send(r proto.Request, onReply func(workFrame) error) {
	k.write(append(r.AppendHead(nil), '\n'), onReply)
}

func (k *workLink) write(command []byte, onReply func(workFrame) error) {
	k.awaited = append(k.awaited, onReply)
	_ = k.link.Conn.SetWriteDeadline(time.Now().Add(replyTimeout)) // if this fails, so does the write
	if _, err := k.link.Conn.Write(command); err != nil {
		_ = k.link.Close() // the reader then reports the link as lost
	}
}

func (k *workLink) handle(f workFrame) error {
	switch {
	case f.kind == proto.Reply && len(k.awaited) > 0:
		onReply := k.awaited[0]
		k.awaited = k.awaited[1:]
		return onReply(f)
	case f.kind == proto.Message:
		k.receive(f.job)
	case f.kind == proto.Notice:
		return k.handleNotice(f)
	}
	return f.err
}

// receive adds a job, unless it is one that the last link left unsettled.
func (k *workLink) receive(delivered *workJob) {
	k.hadJobs = true
	for _, j := range k.jobs {
		if j.tag == "" && j.id == delivered.id && bytes.Equal(j.body, delivered.body) {
			j.tag = delivered.tag
			return
		}
	}
	k.jobs = append(k.jobs, delivered)
}

func (k *workLink) handleNotice(f workFrame) error {
	switch f.word {
	case "done":
		k.isConsuming, k.drained = false, true
		k.abandon(isUndelivered)
	case "shutdown":
		k.shuttingDown, k.redeliveries, k.shutdownDue = true, nil, time.After(shutdownWait)
	case "job-cancelled":
		k.cancelJob(f.tag)
	case "cancelled":
		if errors.Is(f.err, message.ErrLimit) { // the queue's ack-timeout has taken all the jobs back
			k.log.Warn("ending the running commands", "cause", f.err)
			k.isConsuming = false
			k.abandon(func(*workJob) bool { return true })
			return nil
		}
	}
	return f.err
}

func (k *workLink) cancelJob(tag string) {
	for _, j := range k.jobs {
		switch {
		case j.tag != tag || j.isSettling:
		case j.isStarted():
			j.endCommand(errJobTaken)
		default:
			k.settle(j, jobResult{outcome: core.GiveBack})
		}
	}
}

// abandon forgets the chosen jobs, which the broker has taken back, and ends their commands.
func (k *workLink) abandon(chosen func(*workJob) bool) {
	for _, j := range k.jobs {
		if chosen(j) && j.isStarted() {
			j.endCommand(errJobTaken)
		}
	}
	k.jobs = slices.DeleteFunc(k.jobs, chosen)
}
