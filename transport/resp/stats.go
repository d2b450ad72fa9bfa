package resp

import (
	"errors"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
)

// statistics is what a listener has counted since it started, or since the last CONFIG RESETSTAT. Only the loop uses it.
// Its size is fixed by coney's own commands and error codes, and no client can add to those.
type statistics struct {
	commands []commandStatistics // indexed by spec.index
	errors   map[string]int64    // error replies, by their first word
	lookups  core.Lookups        // by commands that only read the key
	rate     rate                // of calls

	rejectedConnections int64
	expiredAtReset      int64 // the broker's count of expired keys, which is never reset
}

type commandStatistics struct {
	calls    int64 // that have run to their end
	failed   int64 // the calls that ended in an error
	rejected int64 // not counted as calls
	time     time.Duration
}

func newStatistics() statistics {
	return statistics{commands: make([]commandStatistics, len(allSpecs)), errors: map[string]int64{}}
}

// rate counts events in the current second and in the one before it. It needs no timer.
type rate struct{ second, current, previous int64 }

// moveTo sets the time, which is in milliseconds.
func (r *rate) moveTo(now int64) {
	switch second := now / 1000; second {
	case r.second:
	case r.second + 1:
		*r = rate{second: second, previous: r.current}
	default:
		*r = rate{second: second}
	}
}

// run runs a command's handler, and counts it.
func (c *connection) run(cmd *command) error {
	began := c.server.uptime()
	err := cmd.spec.run(c, cmd.args[cmd.spec.words:])
	c.countWork(cmd.spec, began)
	c.countCall(cmd.spec, err)
	return err
}

func (s *server) uptime() time.Duration { return time.Since(s.started) }

// countWork counts the time and the lookups of a command since the uptime began. A command that blocks, runs in steps or
// has a long reply is counted several times.
func (c *connection) countWork(s *spec, began time.Duration) {
	stats := &c.server.stats
	stats.commands[s.index].time += c.server.uptime() - began
	if lookups := c.Session.TakeLookups(); s.flags&(reads|countsHits) != 0 {
		stats.lookups.Found += lookups.Found
		stats.lookups.Missing += lookups.Missing
	}
}

// countCall counts a command whose handler or step has returned err, unless the command is not over yet.
func (c *connection) countCall(s *spec, err error) {
	stats := &c.server.stats
	counts := &stats.commands[s.index]
	switch {
	case err == nil:
	case errors.Is(err, errBlocked), errors.Is(err, errLong), errors.Is(err, errMore), errors.Is(err, errRestart):
		return
	case isRejection(err):
		counts.rejected++
		return
	default:
		counts.failed++
	}
	counts.calls++
	stats.rate.moveTo(c.tx.Now())
	stats.rate.current++
}

// isRejection reports whether Redis would have found the error before it ran the command.
func isRejection(err error) bool {
	code := errorCode(errorText(err))
	return code == "NOPERM" || code == "OOM"
}

func errorCode(text string) string {
	code, _, _ := strings.Cut(text, " ")
	return code
}

// error writes an error reply, and counts it.
func (c *connection) error(err error) {
	text := errorText(err)
	c.server.stats.errors[strings.Clone(errorCode(text))]++ // a key must not keep the whole text in memory
	c.errorLine(text)
}

// resetStatistics is CONFIG RESETSTAT. It leaves the broker's own counters alone, so its metrics never go backwards.
func (c *connection) resetStatistics([]string) error {
	if err := c.Session.RequireAdmin(); err != nil {
		return err
	}
	s := c.server
	s.stats = newStatistics()
	s.stats.expiredAtReset = s.broker.KeyFigures().Expired
	s.accepted.Store(0)
	s.meter.Received.Store(0)
	s.meter.Sent.Store(0)
	c.ok()
	return nil
}
