package e2e

import (
	"bytes"
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestOpenServesTheConsoleAndLeavesNoTrace(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs")
	s.run("snapshot received.db")
	before, err := os.ReadFile(s.path("received.db"))
	brokertest.Must(t, err)
	files := s.files()
	p := s.start("open --no-browser received.db")
	url := regexp.MustCompile(`http://\S+`).FindString(s.readLine(p.out))
	for path, want := range map[string]int{"": http.StatusOK, "ws": http.StatusUpgradeRequired, "api/queues": http.StatusNotFound} {
		response, err := http.Get(url + path)
		brokertest.Must(t, err)
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("/%s: %s", path, response.Status)
		}
	}
	s.stop(p, os.Interrupt)
	if after, err := os.ReadFile(s.path("received.db")); err != nil || !bytes.Equal(after, before) || s.files() != files {
		t.Errorf("the file changed, or the folder from %q to %q: %v", files, s.files(), err)
	}
}

func TestOpenRefuses(t *testing.T) {
	s := newShell(t)
	s.refuses("open missing.db", 1, "does not exist")
	brokertest.Must(t, os.WriteFile(s.path("notes.txt"), []byte(numbers(0, 1000)), 0o600))
	s.refuses("open notes.txt", 1, "not a coney file")
	s.refuses("open notes.txt --http :8080", 2, "not a loopback address")
	if s.files() != "notes.txt" {
		t.Errorf("left %s", s.files())
	}
	s.serve("")
	s.refuses("open coney.db", 1, "a broker has coney.db")
}
