package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
)

const (
	// exitBadJob is EX_DATAERR, with which a job's command says that no retry would help.
	exitBadJob = 65
	// stderrTailBytes is how much of the end of a command's standard error is kept with a failed job.
	stderrTailBytes = 800
	// exitTimeout is how long a command has to exit once it is asked to, and how long its children may keep its output
	// open once it has exited.
	exitTimeout = 2 * time.Second
)

// These say why a job's command was ended.
var (
	errJobTimeout = errors.New("the job timed out")
	errGraceOver  = errors.New("the grace period is over")
	errJobTaken   = errors.New("the job is no longer this worker's")
)

// jobProgram is the command that coney work runs for each job. It is safe for concurrent use.
type jobProgram struct {
	args           []string
	variables      []string
	timeout        time.Duration // 0 is no limit
	stdout, stderr io.Writer
}

// jobInput is what a command is told of its job, and where its reply goes.
type jobInput struct {
	body                   []byte
	key, unique            string
	attempt                int
	replyTo, correlationID string
}

func (in jobInput) variables() []string {
	withoutNUL := strings.NewReplacer("\x00", "\uFFFD").Replace // no variable can hold one
	return []string{"CONEY_KEY=" + withoutNUL(in.key), "CONEY_UNIQUE=" + withoutNUL(in.unique), "CONEY_ATTEMPT=" + strconv.Itoa(in.attempt)}
}

type jobResult struct {
	outcome   core.Outcome
	reply     []byte
	cause     string // empty unless the job has failed
	stderr    string
	signalled bool // a signal from outside the worker has ended the command
}

func (r jobResult) errorText() string {
	if r.stderr == "" {
		return r.cause
	}
	return r.cause + ": " + r.stderr
}

// run runs the command for one job, and ends the command if ctx ends.
func (p *jobProgram) run(ctx context.Context, in jobInput, replyLimit int) jobResult {
	if p.timeout > 0 {
		var release context.CancelFunc
		ctx, release = context.WithTimeoutCause(ctx, p.timeout, errJobTimeout)
		defer release()
	}
	reply, stderr := &boundedOutput{limit: replyLimit}, &outputTail{copyTo: p.stderr}
	cmd := exec.CommandContext(ctx, p.args[0], p.args[1:]...) //nolint:gosec // Running the user's command is the purpose.
	cmd.Env = slices.Concat(os.Environ(), p.variables, in.variables())
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(in.body), p.stdout, stderr, exitTimeout
	if in.replyTo != "" {
		cmd.Stdout = reply
	}
	err := runInOwnGroup(ctx, cmd)

	state, ended := cmd.ProcessState, context.Cause(ctx)
	failure := jobResult{outcome: core.Requeue, stderr: stderr.text()}
	switch {
	case state != nil && state.Success() && reply.overflowed:
		failure.outcome, failure.cause = core.Reject, fmt.Sprintf("the reply is larger than the limit of %d bytes", replyLimit)
	case state != nil && state.Success():
		return jobResult{outcome: core.Ack, reply: reply.kept}
	case state != nil && state.ExitCode() == exitBadJob:
		failure.outcome, failure.cause = core.Reject, state.String()
	case errors.Is(ended, errJobTimeout):
		failure.cause = fmt.Sprintf("%v after %s", ended, option.FormatDuration(p.timeout))
	case ended != nil:
		return jobResult{outcome: core.GiveBack}
	case state != nil:
		failure.cause, failure.signalled = state.String(), !state.Exited()
	default:
		failure.cause = err.Error()
	}
	return failure
}

// boundedOutput keeps what is written to it, unless that is more than limit bytes.
type boundedOutput struct {
	kept       []byte
	limit      int
	overflowed bool
}

func (o *boundedOutput) Write(b []byte) (int, error) {
	if o.overflowed || len(o.kept)+len(b) > o.limit {
		o.kept, o.overflowed = nil, true
	} else {
		o.kept = append(o.kept, b...)
	}
	return len(b), nil
}

// outputTail passes on what is written to it, and keeps the end.
type outputTail struct {
	copyTo io.Writer
	tail   []byte
}

func (o *outputTail) Write(b []byte) (int, error) {
	_, _ = o.copyTo.Write(b) // a job must not fail because nobody reads the worker's log
	o.tail = append(o.tail, b...)
	o.tail = o.tail[max(len(o.tail)-stderrTailBytes, 0):]
	return len(b), nil
}

func (o *outputTail) text() string { return strings.TrimSpace(strings.ToValidUTF8(string(o.tail), "")) }

// shareWriter returns w in a form that several commands can write to at once.
func shareWriter(w io.Writer) io.Writer {
	if _, isFile := w.(*os.File); isFile {
		return w
	}
	return &lockedWriter{to: w}
}

type lockedWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *lockedWriter) Write(b []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(b)
}
