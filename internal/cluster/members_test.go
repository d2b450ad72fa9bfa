//go:build unix

package cluster_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func (s *site) feed(name, destination string, from, to int) (bodies string) {
	s.Helper()
	var lines strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&lines, "%0100d\n", n)
	}
	_, err := s.try(name, lines.String(), "publish", destination)
	s.must(err)
	return lines.String()
}

func (s *site) logBytes(name string) (total int64) {
	files, _ := os.ReadDir(s.path(name + ".db.raft"))
	for _, f := range files {
		if info, err := f.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestAFileFoundsAClusterAndOthersCatchUpFromACopy(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--cluster-log-size", "64KiB")
	s.run("c", "stream create s")
	want := s.feed("c", "s", 0, 1000)
	s.start(founders...)
	order := s.awaitVoters(founders...)
	leader, absent := order[0], order[1]

	s.stop(absent)
	s.refuses(absent, "cannot be used by itself", "publish", "s", "x")
	s.refuses(absent, "cannot be used by itself", "serve", "--stdio")
	for batch := 1; batch < 20; batch++ {
		want += s.feed(leader, "s", 1000*batch, 1000*batch+1000)
	}
	s.eventually("the log to be trimmed", func() error {
		if size := s.logBytes(leader); size > 1<<20 {
			return fmt.Errorf("it has %d bytes", size)
		}
		return nil
	})
	s.start(absent, "d")
	s.awaitLog(absent, "installed a copy")
	s.run(absent, "cluster add d "+s.route("", "d"))
	s.awaitVoters("a", "b", "c", "d")
	s.converge("a", "b", "c", "d")

	s.run("d", "cluster remove "+leader)
	if s.wait(leader) != 1 || !strings.Contains(s.nodes[leader].logged(), "has been removed from its cluster") {
		t.Error("the removed node has not said so")
	}
	s.run("d", "cluster transfer d")
	s.expect("d", "consume s --from first", want)
	s.run(absent, "snapshot alone.db")
	s.run("alone", "thaw")
	s.run("alone", "publish s more")
	s.expect("alone", "consume s --from first", want+"more\n")
}

func TestChangesThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	leader, dead, alive := order[0], order[1], order[2]
	s.kill(dead)
	s.awaitLog(leader, "a node cannot be reached")
	c := s.talk(alive)
	for command, want := range map[string]string{
		"ADD-NODE a/b 127.0.0.1:1":             "ERR invalid",
		"ADD-NODE d nowhere":                   "ERR invalid",
		"ADD-NODE d 0.0.0.0:1":                 "ERR invalid",
		"ADD-NODE a 127.0.0.1:1":               "ERR conflict node a is at",
		"ADD-NODE d " + s.route(leader, alive): "is the address of node " + alive,
		"REMOVE-NODE x":                        "ERR not-found",
		"REMOVE-NODE " + leader:                "transfer the leadership first",
		"REMOVE-NODE " + alive:                 "would have no majority",
		"TRANSFER-LEADER x":                    "ERR not-found",
		"TRANSFER-LEADER " + dead:              "cannot be reached",
	} {
		s.hear(c, command, want)
	}
	s.hear(c, "REMOVE-NODE "+dead, "OK")
	s.run(leader, "cluster remove "+alive)
	s.refuses(leader, "is the last one", "cluster", "remove", leader)
	s.run(leader, "queue create jobs")
	s.refuses(dead, "has been removed from its cluster", s.serveArgs(dead)...)
}

func (s *site) spoil(name, statement string) {
	s.Helper()
	db, err := sql.Open("sqlite", s.path(name+".db"))
	s.must(err)
	_, err = db.ExecContext(s.Context(), statement)
	s.must(errors.Join(err, db.Close()))
}

func TestDamageStaysOnItsNode(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	s.run("a", "queue create jobs")
	want := s.feed("a", "jobs", 0, 10)
	s.converge(founders...)
	s.stop("a")
	s.spoil("a", `UPDATE message SET body = CAST('spoilt' AS BLOB) WHERE key = (SELECT max(key) FROM message)`)
	s.start("a", "d")
	s.awaitVoters("b", "c", "a")

	// The leader finds the damage when it makes a copy, and hands over so that another leader sends the copy.
	s.run("b", "cluster transfer a")
	s.run("b", "cluster add d "+s.route("", "d"))
	s.awaitLog("a", "this node's file is not sent to others")
	s.awaitVoters("a", "b", "c", "d")
	s.converge("b", "c", "d")

	// The leader finds the damage when it delivers, and stops instead of dropping the message on every node.
	s.run("b", "cluster transfer a")
	s.talk("a").ask("BROWSE jobs")
	if s.wait("a") != 1 || !strings.Contains(s.nodes["a"].logged(), "the file is damaged") {
		t.Error("the damaged leader has not said so")
	}
	s.must(os.Remove(s.path("a.db")))
	s.start("a")
	s.awaitLog("a", "installed a copy")
	s.awaitVoters("a", "b", "c", "d")
	s.run("b", "cluster transfer a")
	s.expect("a", "consume jobs", want)

	// A node that has lost its log, or part of it, has forgotten its votes.
	s.stop("b")
	s.must(os.WriteFile(s.path("b.db.raft/state"), []byte("{}\n"), 0o600))
	s.refuses("b", "may have forgotten", s.serveArgs("b")...)
	s.must(os.RemoveAll(s.path("b.db.raft")))
	s.refuses("b", "may have forgotten", s.serveArgs("b")...)
	s.refuses("b", `belongs to node "b", not "c"`, s.serveArgs("c")...)
}

func TestASurvivorIsDetachedAndFoundsAgain(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	survivor, lost := order[1], []string{order[0], order[2]}
	s.run(survivor, "queue create jobs")
	s.refuses(survivor, "is held by the server", "cluster", "detach")
	s.kill(order[2])
	want := s.feed(survivor, "jobs", 0, 10) // the survivor has these in its log, but probably not yet in its file
	s.kill(order...)

	// Two nodes that have lost their disks must not form a majority.
	for _, name := range lost {
		s.wipe(name)
	}
	s.start(founders...)
	s.awaitLog(lost[0], "node "+survivor+" belongs to one")
	s.refuses(lost[0], "has not joined a cluster", "queue", "list")
	s.stop(survivor)

	if out := s.run(survivor, "cluster detach"); !strings.Contains(out, "no longer belongs to node "+survivor) {
		t.Errorf("detach wrote %q", out)
	}
	s.refuses(survivor, "belongs to no cluster", "cluster", "detach")
	s.run(survivor, "publish jobs alone")
	s.start(survivor)
	s.awaitVoters(founders...)
	s.expect(lost[0], "consume jobs", want+"alone\n")
}

func TestAFileWithContentsIsNeverReplaced(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.run("a", "queue create mine")
	s.run("b", "queue create yours")
	s.start("a", "c")
	s.refuses("b", "only one can found a cluster", s.serveArgs("b")...)
	s.must(os.Rename(s.path("b.db"), s.path("d.db")))
	s.start("b")
	s.awaitVoters(founders...)
	s.run("a", "cluster add d "+s.route("", "d"))
	s.refuses("d", "has contents of its own", s.serveArgs("d")...)
	s.run("d", "queue show yours")
	s.run("b", "queue show mine")
}

func TestBadSettingsAreRefusedBeforeAFileIsMade(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.must(os.WriteFile(s.path("short"), []byte("secret\n"), 0o600))
	const node = "--node a --cluster 127.0.0.1:0 "
	for flags, want := range map[string]string{
		"--node a":                                                  "needs both",
		"--node a/b --cluster 127.0.0.1:0":                          "is not a node's name",
		"--node a --cluster unix:/x":                                "is not host:port",
		node + "--peers a":                                          "is not NAME=HOST:PORT",
		node + "--peers a=127.0.0.1":                                "is not the host:port",
		node + "--peers b=127.0.0.1:1":                              "this node, a, is not listed",
		node + "--peers a=127.0.0.1:1,a=127.0.0.1:2":                "listed twice",
		node + "--peers a=127.0.0.1:1,b=127.0.0.1:1":                "the same address",
		node + "--sync 1s":                                          "must be always",
		node + "--idle-exit 1m":                                     "cannot be used in a cluster",
		node + "--stdio":                                            "cannot be used in a cluster",
		node + "--cluster-log-size 1":                               "from 64KiB",
		node + "--cluster-secret-file none":                         "no such file",
		node + "--cluster-secret-file " + os.DevNull:                "need the same secret",
		"--check --node a --cluster :1 --cluster-secret-file short": "at least 16 characters",
	} {
		s.refuses("a", want, slices.Concat([]string{"serve"}, strings.Fields(flags))...)
	}
	if files, _ := filepath.Glob(s.path("a.db*")); len(files) > 0 {
		t.Errorf("it has made %v", files)
	}
	s.run("alone", "queue create jobs")
	s.expect("alone", "cluster status", "this broker is not in a cluster\n")
	s.refuses("alone", "not in a cluster", "cluster", "add", "b", "127.0.0.1:1")
}

func TestALoneFounderThatLosesItsDiskJoinsWhatItFounded(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.peers = map[string][]string{"a": {"a"}, "b": {}, "c": {}}
	s.start(founders...)
	s.run("a", "queue create jobs")
	s.run("a", "cluster add b "+s.route("a", "b"))
	s.run("a", "cluster add c "+s.route("a", "c"))
	s.awaitVoters(founders...)
	s.kill("a")
	s.wipe("a")
	s.start("a")
	s.awaitLog("a", "installed a copy")
	s.run("a", "queue show jobs")
}
