package e2e

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

// startNodePhotoApp returns the running example, and its output.
func (s shell) startNodePhotoApp(folders []string) (*exec.Cmd, *bufio.Reader) {
	s.Helper()
	app := s.tool("node", append([]string{"--no-warnings", "photos.mjs"}, folders...)...)
	app.Stderr = s.Output()
	out, err := app.StdoutPipe()
	brokertest.Must(s, err)
	brokertest.Must(s, app.Start())
	timeout := time.AfterFunc(time.Minute, func() { _ = app.Process.Kill() }) // a lost job would keep the test waiting
	s.Cleanup(func() { timeout.Stop() })
	return app, bufio.NewReader(out)
}

func TestThePhotoAppInNodeLosesNoJobWhenItIsKilled(t *testing.T) {
	const kills, albumsPerRun, photosPerAlbum = 8, 8, 6
	s := newShell(t)
	brokertest.Program(t, "sqlite3")
	if s.tool("node", "-e", `require("node:sqlite")`).Run() != nil {
		t.Skip("this version of node has no node:sqlite")
	}
	s.installNpmPackage()
	s.write("photos.mjs", s.read(s.inRepository("examples/desktop/photos.mjs")))

	// Every fourth album ends with a file that the app refuses, after it has inserted the rows of the other files.
	var albums, wantBackups []string
	unfinished := map[string]bool{"failed: broken/empty.jpg is empty": true}
	for a := range (kills + 1) * albumsPerRun {
		album, isRolledBack := fmt.Sprint("album", a), a%4 == 1
		albums = append(albums, album)
		brokertest.Must(t, os.Mkdir(s.path(album), 0o700))
		if isRolledBack {
			s.write(album+"/notes.txt", "no photo")
		}
		for p := range photosPerAlbum {
			photo := fmt.Sprintf("%s/%d.jpg", album, p)
			s.write(photo, photo)
			if !isRolledBack {
				unfinished["backed up "+photo] = true
				wantBackups = append(wantBackups, fmt.Sprintf("%x.jpg", sha256.Sum256([]byte(photo))))
			}
		}
	}
	brokertest.Must(t, os.Mkdir(s.path("broken"), 0o700))
	s.write("broken/empty.jpg", "")

	// Each run gets new albums, and the earlier ones again in case a kill has rolled them back.
	random := rand.New(rand.NewPCG(1, 2))
	for run := 1; run <= kills; run++ {
		given := slices.Clone(albums[:run*albumsPerRun])
		slices.Reverse(given)
		app, out := s.startNodePhotoApp(given)
		for range 1 + random.IntN(4*albumsPerRun) {
			delete(unfinished, s.readLine(out))
		}
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond) // so that a kill also falls between two lines
		brokertest.Must(t, app.Process.Kill())
		for lines := bufio.NewScanner(out); lines.Scan(); {
			delete(unfinished, lines.Text())
		}
		_ = app.Wait() // it was killed
	}
	app, out := s.startNodePhotoApp(append(albums, "broken"))
	for len(unfinished) > 0 {
		delete(unfinished, s.readLine(out))
	}
	brokertest.Must(t, app.Process.Signal(os.Interrupt))
	brokertest.Must(t, app.Wait())

	slices.Sort(wantBackups)
	if got := (shell{T: t, folder: s.path("backups")}).files(); got != strings.Join(wantBackups, " ") {
		t.Errorf("there are %d backups, want the %d of the committed photos", len(strings.Fields(got)), len(wantBackups))
	}
	if got, want := s.runTool("sqlite3", "photos.db", "SELECT count(*), count(backup) FROM photos"), fmt.Sprintf("%d|%d\n", len(wantBackups)+1, len(wantBackups)); got != want {
		t.Errorf("the counts of photos and backups are %q, want %q", got, want)
	}
	s.expect("consume failed --db jobs.db", "broken/empty.jpg\n")
	for left := range strings.Lines(s.run("consume backups --db jobs.db")) { // a job may be left that was done before a kill
		if _, err := os.Stat(s.path(filepath.Join(filepath.Dir(left), "notes.txt"))); err == nil {
			t.Errorf("a job waits for %q, whose row was rolled back", left)
		}
	}
}

func TestThePhotoAppInPython(t *testing.T) {
	s := newShell(t)
	brokertest.Must(t, os.Mkdir(s.path("bin"), 0o700))
	brokertest.Must(t, os.Symlink(binary, s.path("bin/coney")))
	s.write("é.jpg", "four")
	s.write("b.jpg", "six..!")
	for _, run := range []struct{ photos, want string }{
		{"é.jpg gone.jpg", "é.jpg has 4 bytes\ngone.jpg failed: No such file or directory\n"},
		{"é.jpg b.jpg", "é.jpg is there already\nb.jpg has 6 bytes\n"},
	} {
		args := append([]string{"-X", "utf8", s.inRepository("examples/desktop/photos.py")}, strings.Fields(run.photos)...)
		if got := s.runTool("python3", args...); got != run.want {
			t.Errorf("with %s, it wrote %q, want %q", run.photos, got, run.want)
		}
	}
	s.expect("consume failed --db jobs.db", "gone.jpg\n")
	s.expect("consume sizes --db jobs.db", "")
}
