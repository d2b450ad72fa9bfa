package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
)

// maxConcurrency is the most commands that one worker runs at once.
const maxConcurrency = 1024

func workCommand() *cli.Command {
	return &cli.Command{
		Name: "work", Usage: "run a command once for each job in a queue", ArgsUsage: "NAME COMMAND...",
		Description: "Put -- before COMMAND. It gets the job's body on standard input, and the variables CONEY_QUEUE,\n" +
			"CONEY_KEY, CONEY_UNIQUE and CONEY_ATTEMPT. Exit status 0 acknowledges the job, 65 fails it for good, and\n" +
			"any other retries it. If the job is a request, the command's standard output is the reply.\n\n" +
			"   coney work thumbnails --concurrency 4 -- ./resize --width 200",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "concurrency", Value: "1", Usage: "run up to `N` jobs at once"},
			&cli.StringFlag{Name: "timeout", Usage: "end a command that runs longer than this `DURATION`, and retry its job"},
			&cli.StringFlag{Name: "grace", Value: "10s", Usage: "after an interrupt, give running commands this `DURATION` to finish"},
			shell.Switch("drain", "stop when no job is ready, without waiting for delayed jobs or retries"),
		},
		Action: runWork,
	}
}

func runWork(c *cli.Context) error {
	concurrency, err := strconv.Atoi(c.String("concurrency"))
	if err != nil || concurrency < 1 || concurrency > maxConcurrency {
		return shell.Usagef("--concurrency must be a number from 1 to %d", maxConcurrency)
	}
	grace, err := durationFlag(c, "grace")
	if err != nil {
		return err
	}
	program, err := newJobProgram(c)
	if err != nil {
		return err
	}
	commands, endCommands := context.WithCancelCause(context.WithoutCancel(c.Context))
	defer context.AfterFunc(c.Context, func() {
		time.AfterFunc(grace, func() { endCommands(errGraceOver) })
	})()

	w := &worker{
		program: program, concurrency: concurrency, interrupted: c.Done(), finished: make(chan *workJob, concurrency),
		log: slog.New(slog.NewTextHandler(program.stderr, nil)),
		consume: request("CONSUME", c.Args().First()).WithNumber("prefetch", int64(concurrency)).
			With("retry-delay", option.FormatDuration(core.WorkerRetryDelay)).With("details", "true"),
	}
	if c.Bool("json") {
		w.log = slog.New(slog.NewJSONHandler(program.stderr, nil))
	}
	if c.Bool("drain") {
		w.consume = w.consume.With("drain", "true")
	}
	work := func(l *link) error { return w.workOn(commands, l) }
	err = throughHolder(c, access{}, work)
	if errors.Is(err, errInterrupted) {
		err = nil
		if len(w.jobs) > 0 { // the link was lost during the grace period, and results have yet to reach the next holder
			uninterrupted := *c
			uninterrupted.Context = context.WithoutCancel(c.Context)
			err = throughHolder(&uninterrupted, access{}, work)
		}
	}
	endCommands(errJobTaken)
	for ; w.running > 0; w.running-- {
		<-w.finished
	}
	return err
}

// newJobProgram reads the part of the command line that says how a job is run.
func newJobProgram(c *cli.Context) (_ *jobProgram, err error) {
	p := &jobProgram{args: c.Args().Tail(), stdout: shareWriter(c.App.Writer), stderr: shareWriter(c.App.ErrWriter)}
	if p.timeout, err = durationFlag(c, "timeout"); err != nil {
		return nil, err
	}
	if _, err := exec.LookPath(p.args[0]); err != nil {
		return nil, fmt.Errorf("cannot run %q: %w", p.args[0], errors.Unwrap(err))
	}
	// A coney command that the job runs must reach the same broker, from whatever folder.
	file, err := filepath.Abs(c.String("db"))
	if err != nil {
		return nil, err
	}
	p.variables = []string{"CONEY_QUEUE=" + c.Args().First(), "CONEY_DB=" + file}
	if c.IsSet("db") || c.String("url") != "" {
		p.variables = append(p.variables, "CONEY_URL="+c.String("url"))
	}
	if c.IsSet("vhost") {
		p.variables = append(p.variables, shell.VhostVariable+"="+c.String("vhost"))
	}
	restoreSignals()
	return p, nil
}

// worker runs a command for each job. It outlives its links.
//
// When the file changes its holder, the jobs return to the queue but their commands go on. The next link delivers the
// jobs again, and the worker recognises them, so that it does not run them twice. A job that is not delivered again soon
// has gone to another worker or was cancelled, and its command is ended.
type worker struct {
	program     *jobProgram
	concurrency int
	consume     proto.Request
	log         *slog.Logger
	interrupted <-chan struct{}

	jobs     []*workJob // those whose settlement the broker has not confirmed, in the order of delivery
	running  int        // how many commands run, even for jobs that have been taken away
	finished chan *workJob
}

// workJob is a job that a worker has received.
type workJob struct {
	jobInput
	id  identity
	tag string // empty unless the current link has delivered the job

	endCommand context.CancelCauseFunc // nil until the command has been started
	result     jobResult               // valid once the job has been received from worker.finished
	isFinished bool
	isSettling bool // the result has been sent on the current link
}

func (j *workJob) isStarted() bool { return j.endCommand != nil }

func (w *worker) isInterrupted() bool {
	select {
	case <-w.interrupted:
		return true
	default:
		return false
	}
}

func (w *worker) start(commands context.Context, j *workJob, replyLimit int) {
	ctx, end := context.WithCancelCause(commands)
	j.endCommand = end
	w.running++
	go func() {
		defer end(nil)
		j.result = w.program.run(ctx, j.jobInput, replyLimit)
		if j.result.signalled && w.isInterrupted() { // a service manager may stop the worker and its commands together
			j.result = jobResult{outcome: core.GiveBack}
		}
		if j.result.cause != "" {
			w.log.Warn("a job failed", "attempt", j.attempt, "permanent", j.result.outcome == core.Reject, "cause", j.result.cause)
		}
		w.finished <- j
	}()
}
