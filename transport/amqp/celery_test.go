package amqp_test

import (
	"os"
	"os/exec"
	"testing"
)

// pythonWithCelery returns an interpreter that can import Celery. Debian's is not always first on the path.
func pythonWithCelery(t *testing.T) string {
	t.Helper()
	for _, python := range []string{"python3", "/usr/bin/python3"} {
		if exec.CommandContext(t.Context(), python, "-c", "import celery").Run() == nil {
			return python
		}
	}
	t.Skip("Celery is not installed")
	return ""
}

func TestCeleryWithETATasksAndAKilledWorker(t *testing.T) {
	t.Parallel()
	python, c := pythonWithCelery(t), alone(t)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), python, args...)
		cmd.Dir, cmd.Env = "testdata", append(os.Environ(), "BROKER_URL="+c.url, "PYTHONDONTWRITEBYTECODE=1", "C_FORCE_ROOT=1")
		return cmd
	}
	startWorker := func() *exec.Cmd {
		worker := command("-m", "celery", "-A", "tasks", "worker", "--concurrency", "1", "--without-mingle")
		c.must(worker.Start())
		t.Cleanup(func() { _ = worker.Wait() }) // the test's context has killed it
		return worker
	}
	c.queue("reports")
	reports, first := c.consume("reports", 0), startWorker()
	if output, err := command("tasks.py").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	c.expect("[due hanging]", reports.take(2))
	c.must(first.Process.Kill())
	c.awaitCount("celery", 6)
	startWorker()
	c.expect("[redelivered]", reports.take(1))
}
