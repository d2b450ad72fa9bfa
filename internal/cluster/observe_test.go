//go:build unix

package cluster_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
)

// try runs a command on a node's file.
func (s *site) try(name, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(s.Context(), waitTimeout)
	defer cancel()
	var out, errOut bytes.Buffer
	cmd := s.command(ctx, name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errOut
	if err := cmd.Run(); err != nil {
		return out.String(), fmt.Errorf("coney %s on %s: %w: %s", strings.Join(args, " "), name, err, errOut.String())
	}
	return out.String(), nil
}

func (s *site) run(name, line string) string {
	s.Helper()
	out, err := s.try(name, "", strings.Fields(line)...)
	s.must(err)
	return out
}

func (s *site) expect(name, line, want string) {
	s.Helper()
	if got := s.run(name, line); got != want {
		s.Errorf("coney %s on %s wrote %.300q, want %.300q", line, name, got, want)
	}
}

func (s *site) refuses(name, cause string, args ...string) {
	s.Helper()
	if _, err := s.try(name, "", args...); err == nil || !strings.Contains(err.Error(), cause) {
		s.Errorf("coney %s on %s: got %v, want an error with %q", args[0], name, err, cause)
	}
}

type nodeStatus struct {
	Name, Role string
	Reachable  bool
	Lag        int
}

func (s *site) status(through string) (nodes []nodeStatus, err error) {
	out, err := s.try(through, "", "cluster", "status", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &nodes)
	}
	return nodes, err
}

// awaitVoters waits until exactly these nodes vote and keep up, and returns them with the leader first.
func (s *site) awaitVoters(names ...string) (order []string) {
	s.Helper()
	s.eventually("the voters to catch up", func() error {
		for _, name := range names {
			if !s.nodes[name].running() {
				s.Fatalf("node %s has exited", name)
			}
		}
		nodes, err := s.status(names[0])
		order = nil
		for _, n := range nodes {
			if n.Role == "leader" {
				order = slices.Insert(order, 0, n.Name)
			} else if n.Role == "follower" && n.Reachable && n.Lag < 4 {
				order = append(order, n.Name)
			}
		}
		if err == nil && (len(nodes) != len(names) || !slices.Equal(slices.Sorted(slices.Values(order)), slices.Sorted(slices.Values(names)))) {
			return fmt.Errorf("it has %+v", nodes)
		}
		return err
	})
	return order
}

// awaitStuck waits until the leader reports a node whose disk hangs.
func (s *site) awaitStuck(through string) {
	s.Helper()
	s.eventually("the status to show the hung disk", func() error {
		out, err := s.try(through, "", "cluster", "status", "--json")
		if err == nil && !strings.Contains(out, "its disk does not respond") {
			return fmt.Errorf("it is %s", out)
		}
		return err
	})
}

// digest returns a hash of each of a file's tables, except the table that names the file's node.
func (s *site) digest(name string) map[string]string {
	s.Helper()
	conn, err := reader.Connect(s.Context(), store.URI(s.file(name), "mode=ro"))
	s.must(err)
	defer func() { s.must(conn.Close()) }()
	var tables []string
	s.must(conn.SelectContext(s.Context(), &tables, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'replica'`))
	digests := map[string]string{}
	for _, table := range tables {
		rows, err := conn.QueryxContext(s.Context(), `SELECT * FROM "`+table+`"`)
		s.must(err)
		hash, count := sha256.New(), 0
		for ; rows.Next(); count++ {
			row, err := rows.SliceScan()
			s.must(err)
			for _, value := range row {
				if blob, isBlob := value.([]byte); isBlob {
					_, _ = fmt.Fprintf(hash, "%d bytes\n", len(blob))
					hash.Write(blob) // formatting each byte would take too long under the race detector
				} else {
					_, _ = fmt.Fprintf(hash, "%#v\n", value)
				}
			}
		}
		s.must(rows.Err())
		digests[table] = fmt.Sprintf("%d rows, %.8x", count, hash.Sum(nil))
	}
	return digests
}

// converge waits until the nodes' files have the same rows, and checks that they are sound.
func (s *site) converge(names ...string) {
	s.Helper()
	s.eventually("equal files", func() error {
		first := s.digest(names[0])
		for _, name := range names[1:] {
			for table, digest := range s.digest(name) {
				if digest != first[table] {
					return fmt.Errorf("table %s has %s on %s, and %s on %s", table, first[table], names[0], digest, name)
				}
			}
		}
		return nil
	})
	for _, name := range names {
		s.run(name, "check")
	}
}
