package stall

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// pipelineDepth is how many commands are sent before their replies are read.
const pipelineDepth = 1000

func (c *client) send(request []byte) {
	c.server.b.Helper()
	_, err := c.Write(request)
	c.server.must(err)
}

func (c *client) readLine() string {
	c.server.b.Helper()
	line, err := c.in.ReadString('\n')
	c.server.must(err)
	return strings.TrimRight(line, "\r\n")
}

// line sends a command of the line protocol, and returns its reply, which must be OK.
func (c *client) line(format string, args ...any) string {
	c.server.b.Helper()
	c.send(fmt.Appendf(nil, format+"\n", args...))
	return c.lineReply()
}

// lineReply passes over deliveries and notices.
func (c *client) lineReply() string {
	c.server.b.Helper()
	for {
		switch line := c.readLine(); {
		case strings.HasPrefix(line, "OK"):
			return line
		case strings.HasPrefix(line, "ERR"):
			c.server.b.Fatal(line)
		}
	}
}

// lines sends the commands numbered from 0 up to n, pipelined.
func (c *client) lines(n int, command func(i int) string) {
	c.server.b.Helper()
	c.pipeline(n, func(into []byte, i int) []byte { return append(append(into, command(i)...), '\n') }, c.lineReply)
}

func (c *client) pipeline(n int, encode func(into []byte, i int) []byte, reply func() string) {
	c.server.b.Helper()
	var request []byte
	for sent, answered := 0, 0; answered < n; {
		for request = request[:0]; sent < min(n, answered+pipelineDepth) && len(request) < 1<<20; sent++ {
			request = encode(request, sent)
		}
		for c.send(request); answered < sent; answered++ {
			reply()
		}
	}
}

func appendRedis(into []byte, args []string) []byte {
	into = fmt.Appendf(into, "*%d\r\n", len(args))
	for _, arg := range args {
		into = append(strconv.AppendInt(append(into, '$'), int64(len(arg)), 10), "\r\n"...)
		into = append(append(into, arg...), "\r\n"...)
	}
	return into
}

// words splits a Redis command at its spaces.
func words(format string, args ...any) []string { return strings.Fields(fmt.Sprintf(format, args...)) }

// redis sends a Redis command whose arguments are some words and then more. The reply must not be an error.
func (c *client) redis(command string, more ...string) {
	c.server.b.Helper()
	c.send(appendRedis(nil, append(strings.Fields(command), more...)))
	c.redisReply()
}

// redisEach sends the commands numbered from 0 up to n, pipelined.
func (c *client) redisEach(n int, command func(i int) []string) {
	c.server.b.Helper()
	c.pipeline(n, func(into []byte, i int) []byte { return appendRedis(into, command(i)) }, c.redisReply)
}

// redisReply reads one whole reply of RESP2, and returns its first line.
func (c *client) redisReply() (first string) {
	for left := 1; left > 0; left-- {
		line, err := c.in.ReadSlice('\n')
		if err != nil || line[0] == '-' {
			c.server.b.Fatalf("reply %q: %v", line, err)
		}
		line = bytes.TrimSpace(line)
		if first == "" {
			first = string(line)
		}
		switch n, _ := strconv.Atoi(string(line[1:])); {
		case line[0] == '*' && n > 0:
			left += n
		case line[0] == '$' && n >= 0:
			_, _ = c.in.Discard(n + 2) // the next read fails too
		}
	}
	return first
}

// http makes a request as guest, which must succeed, and returns the size of the answer.
func (s *server) http(method, path, body string) int64 {
	s.b.Helper()
	request, err := http.NewRequestWithContext(s.b.Context(), method, "http://"+s.address["http"]+path, strings.NewReader(body))
	s.must(err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	defer response.Body.Close()
	size, err := io.Copy(io.Discard, response.Body)
	s.must(err)
	if response.StatusCode >= http.StatusBadRequest {
		s.b.Fatalf("%s %s: %s", method, path, response.Status)
	}
	return size
}
