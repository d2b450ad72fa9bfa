//go:build unix

package e2e

import (
	"bufio"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

// newWorkShell returns a shell with the queue jobs, whose dead letters go to the queue dead, and with a script job.sh
// in which the function coney is this build.
func newWorkShell(t *testing.T, queueFlags, script string) shell {
	t.Helper()
	s := newShell(t)
	s.variables = []string{"BINARY=" + binary}
	text := "#!" + brokertest.Program(t, "sh") + "\nconey() { \"$BINARY\" \"$@\"; }\n" + script + "\n"
	brokertest.Must(t, os.WriteFile(s.path("job.sh"), []byte(text), 0o600))
	s.run("queue create dead")
	s.run("queue create jobs --dead-letter-key dead " + queueFlags)
	return s
}

const runJob = " -- sh job.sh"

// openGate lets one command go on that waits in "read _ <gate".
func (s shell) openGate() {
	s.Helper()
	brokertest.Must(s, os.WriteFile(s.path("gate"), []byte("\n"), 0o600))
}

func (s shell) makeGate() {
	s.Helper()
	brokertest.Must(s, syscall.Mkfifo(s.path("gate"), 0o600))
}

func (s shell) expectRest(r *bufio.Reader, want string) {
	s.Helper()
	if got, err := io.ReadAll(r); err != nil || string(got) != want {
		s.Errorf("the rest of the output is %q, %v; want %q", got, err, want)
	}
}

func (s shell) expectNoJobs() {
	s.Helper()
	s.expect("consume jobs", "")
	s.expect("consume dead", "")
}

func TestADrainingWorkerRunsTheJobsThatItsJobsPublish(t *testing.T) {
	s := newWorkShell(t, "", `n=$(cat); echo $n; [ $n = 3 ] || coney publish jobs $((n + 1))`)
	s.run("publish jobs 1")
	s.expect("work jobs --drain"+runJob, "1\n2\n3\n")
}

func TestAWorkersExitStatusSettlesTheJob(t *testing.T) {
	s := newWorkShell(t, "--delivery-limit 1 --retry-delay 1ms", `body=$(cat)
		case $body in
		good) cd /; coney publish dead "$CONEY_QUEUE $CONEY_KEY $CONEY_UNIQUE $CONEY_ATTEMPT"; yes | head -1 ;;
		bad) echo "not a photo" >&2; exit 65 ;;
		flaky) seq 1000 >&2; echo "attempt $CONEY_ATTEMPT" >&2; exit 3 ;;
		slow) sleep 60 ;;
		esac`)
	s.run("publish jobs good --key k --unique u")
	s.expect("work jobs --drain"+runJob, "y\n")
	s.expect("consume dead", "jobs k u 1\n")

	server := s.serve("")
	for _, c := range []struct{ body, flags, errorText string }{
		{"bad", "", `"exit status 65: not a photo"`},
		{"flaky", "", `1000\nattempt 2"`},
		{"slow", "--timeout 50ms", `"the job timed out after 50ms"`},
	} {
		s.run("publish jobs " + c.body)
		worker := s.start("work jobs " + c.flags + runJob)
		if letter := s.run("consume dead --follow --count 1 --json"); !strings.Contains(letter, c.errorText) {
			t.Errorf("%s became %s", c.body, letter)
		}
		s.stop(worker, syscall.SIGTERM)
	}
	s.stop(server, syscall.SIGTERM)
	s.expectNoJobs()
}

func TestAWorkerRunsJobsAtOnceAndFinishesThemAfterAnInterrupt(t *testing.T) {
	s := newWorkShell(t, "", `body=$(cat); echo started
		if [ "$body" = writer ]; then read _ <gate; echo >pair; else read _ <pair; fi`)
	s.makeGate()
	brokertest.Must(t, syscall.Mkfifo(s.path("pair"), 0o600))
	s.feed("reader\nwriter\n", "publish", "jobs")
	worker := s.start("work jobs --concurrency 2" + runJob)
	s.expectLine(worker.out, "started")
	s.expectLine(worker.out, "started")
	brokertest.Must(t, worker.Process.Signal(os.Interrupt))
	s.openGate()
	s.wait(worker)
	s.expectNoJobs()
}

func TestAJobThatOutlastsTheGraceIsGivenBackUncharged(t *testing.T) {
	s := newWorkShell(t, "--delivery-limit 0", `echo "$CONEY_ATTEMPT"; sleep 60 & wait`)
	s.run("publish jobs long")
	for _, attempt := range []string{"1", "2", "2"} { // a job that has been seen never looks new again
		worker := s.start("work jobs --grace 0s" + runJob)
		s.expectLine(worker.out, attempt)
		brokertest.Must(t, worker.Process.Signal(syscall.SIGTERM))
		s.expectRest(worker.out, "") // the output ends only when the command's child has ended too
		s.wait(worker)
	}
	s.expect("consume jobs", "long\n")
}

func TestACommandIsEndedWhenItsJobIsTakenAway(t *testing.T) {
	const script = `trap 'echo ended; exit 1' TERM; echo "$(cat) $CONEY_ATTEMPT"; [ "$CONEY_ATTEMPT" = 2 ] || { sleep 60 & wait; }`
	t.Run("cancelled", func(t *testing.T) {
		s := newWorkShell(t, "", script)
		server := s.serve("")
		s.run("publish jobs long --unique u")
		worker := s.start("work jobs --drain" + runJob)
		s.expectLine(worker.out, "long 1")
		s.send(server.in, "CANCEL-JOB jobs u\n")
		s.expectRest(worker.out, "ended\n")
		s.wait(worker)
		s.expectNoJobs()
	})
	t.Run("ack-timeout", func(t *testing.T) {
		s := newWorkShell(t, "--ack-timeout 1s", script)
		s.run("publish jobs long")
		worker := s.start("work jobs" + runJob)
		for _, want := range []string{"long 1", "ended", "long 2"} {
			s.expectLine(worker.out, want)
		}
		s.stop(worker, syscall.SIGTERM)
		s.expectNoJobs()
	})
}

func TestARunningJobSurvivesChangesOfHolder(t *testing.T) {
	s := newWorkShell(t, "", `cat; echo; read _ <gate; coney publish dead done`)
	s.makeGate()
	s.run("publish jobs once")
	worker := s.start("work jobs --drain" + runJob)
	s.expectLine(worker.out, "once")

	server := s.serve("") // the worker yields the file
	s.awaitUnacked(server)
	s.kill(server)
	server = s.serve("")
	s.awaitUnacked(server)
	brokertest.Must(t, worker.Process.Signal(os.Interrupt))
	s.stop(server, syscall.SIGTERM)

	s.openGate()
	s.expectRest(worker.out, "")
	s.wait(worker)
	s.expect("consume dead", "done\n")
	s.expectNoJobs()
}

// awaitUnacked waits until a worker has taken a job from a server.
func (s shell) awaitUnacked(server *process) {
	s.Helper()
	for {
		s.send(server.in, "SHOW-QUEUE jobs\n")
		if strings.Contains(s.readLine(server.out), " unacked=1") {
			return
		}
	}
}

func TestARequestGetsTheCommandsOutput(t *testing.T) {
	s := newWorkShell(t, "", `if [ "$CONEY_KEY" = large ]; then seq 1000; else tr a-z A-Z; fi`)
	s.refuses("request jobs unheard --timeout 1ms", 1, "no reply came within 1ms")
	url := " --url coney://" + s.serve("--line 127.0.0.1:0 --max-message-bytes 1KiB").addresses["line"]
	worker := s.start("work jobs" + url + runJob)
	s.expect("request jobs hello", "HELLO\n")
	if got := s.feed("two\nlines\n", strings.Fields("request jobs"+url)...); got != "TWO\nLINES\n" {
		t.Errorf("got %q", got)
	}
	if got := s.run("request jobs hello --json --correlation-id c7"); !strings.Contains(got, `"correlation-id":"c7"`) || !strings.Contains(got, `"body":"HELLO"`) {
		t.Errorf("got %q", got)
	}

	s.run("consume dead")
	requester := s.start("request jobs x --key large")
	if letter := s.run("consume dead --follow --count 1 --json"); !strings.Contains(letter, "the reply is larger than the limit of 1024 bytes") {
		t.Errorf("got %s", letter)
	}
	s.kill(requester)
	s.stop(worker, syscall.SIGTERM)
}

func TestWorkAndRequestRefuseBadInput(t *testing.T) {
	s := newWorkShell(t, "", "")
	s.run("stream create log")
	s.run("publish jobs kept --unique u")
	s.refuses("work jobs", 2, "COMMAND... is missing")
	s.refuses("work jobs --concurrency 0"+runJob, 2, "--concurrency must be")
	s.refuses("work jobs --timeout soon"+runJob, 2, "--timeout")
	s.refuses("work jobs --grace -1s"+runJob, 2, "--grace")
	s.refuses("work jobs -- no-such-program", 1, `cannot run "no-such-program"`)
	s.refuses("work nowhere"+runJob, 1, "nowhere")
	s.refuses("work log"+runJob, 1, "stream")
	s.refuses("request nowhere x", 1, "nowhere")
	s.refuses("request jobs x --timeout 0s", 2, "--timeout")
	s.refuses("request jobs x --unique u", 1, "duplicate")
	s.expect("consume jobs", "kept\n")
}
