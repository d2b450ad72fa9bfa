package e2e

// These tests check every code block of the manual. The blocks of a page run in order, in one empty folder.
//
//	console          Each "$ " line runs, and must print what follows it.
//	sh               Each line runs and must succeed, unless it needs more than the folder (see canRun).
//	sql, json        sqlite3 runs the query on coney.db, and coney checks the JSON as a definitions file.
//	go, js, python   The lines must stand, in order, in a program that a test runs (see programsOf).
//	no language      A conversation in the native protocol is replayed. Any other text does not run.
//
// A comment such as <!-- $ coney queue create jobs --> prepares for the next block, unseen by the reader. The line
// "coney serve &" starts a server on free ports, which replace the usual ones in later lines. The word "untested" after
// a block's language exempts the block. Whether it runs or not, each coney command must have the flags that a page uses.

import (
	"cmp"
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/cli"
	"github.com/coney/coney/internal/test/brokertest"
)

const repository = "../../.."

// filesMatching returns the files of the repository that match any of the patterns.
func (s shell) filesMatching(patterns ...string) (files []string) {
	s.Helper()
	for _, pattern := range patterns {
		found, err := filepath.Glob(filepath.Join(repository, pattern))
		brokertest.Must(s, err)
		files = append(files, found...)
	}
	return files
}

func (s shell) pages() []string { return s.filesMatching("*.md", "docs/*.md") }

type codeBlock struct{ language, text string }

var (
	fenceOrComment = regexp.MustCompile("(?ms)^ *```([^\n]*)\n(.*?)^ *```$|^ *<!-- \\$ (.*?) -->$")
	inlineCommand  = regexp.MustCompile("`(coney [a-z][^`]*)`")
)

func codeBlocks(page string) (blocks []codeBlock) {
	for _, found := range fenceOrComment.FindAllStringSubmatch(page, -1) {
		if found[3] != "" {
			blocks = append(blocks, codeBlock{"setup", found[3]})
		} else {
			blocks = append(blocks, codeBlock{found[1], strings.ReplaceAll(found[2], "\\\n", "")})
		}
	}
	return blocks
}

func TestTheManualsExamples(t *testing.T) {
	for _, page := range newShell(t).pages() {
		t.Run(filepath.Base(page), func(t *testing.T) {
			r := newReader(t)
			text := r.read(page)
			for _, found := range inlineCommand.FindAllStringSubmatch(text, -1) {
				r.checkFlags(strings.ReplaceAll(found[1], "\n", " "))
			}
			for _, block := range codeBlocks(text) {
				r.follow(block)
			}
		})
	}
}

// pageReader follows a page of the manual, as a reader would.
type pageReader struct {
	shell
	// addresses has the real address of each listener, by the port that the manual gives it.
	addresses map[string]string
}

func newReader(t *testing.T) *pageReader {
	t.Helper()
	s := newShell(t)
	brokertest.Must(t, os.Mkdir(s.path("bin"), 0o700))
	brokertest.Must(t, os.Symlink(binary, s.path("bin/coney")))
	brokertest.Must(t, os.Symlink(s.inRepository("testdata"), s.path("testdata")))
	path := s.path("bin") + string(os.PathListSeparator) + os.Getenv("PATH")
	return &pageReader{s.with("PATH="+path, "CONEY_URL=", "no_proxy=*"), map[string]string{}}
}

func (r *pageReader) follow(block codeBlock) {
	switch block.language {
	case "setup":
		r.mustSucceed(block.text)
	case "console":
		for _, step := range strings.Split("\n"+block.text, "\n$ ")[1:] {
			line, want, _ := strings.Cut(step, "\n")
			r.mustPrint(line, want)
		}
	case "sh":
		for line := range strings.Lines(block.text) {
			if line = strings.TrimSpace(line); r.canRun(line) {
				r.mustSucceed(line)
			} else if line != "" {
				r.Log("not run:", line)
				r.checkFlags(line)
			}
		}
	case "sql":
		r.runTool("sqlite3", "-readonly", "coney.db", block.text)
	case "json":
		r.feed(block.text, "definitions", "import", "--dry-run")
	case "go", "js", "python":
		r.checkExcerpt(block)
	case "":
		if conversation.MatchString(block.text) {
			r.replay(block.text)
		}
		for _, line := range typedLine.FindAllString(block.text, -1) {
			r.checkFlags(line)
		}
	default:
		if !strings.HasSuffix(block.language, " untested") {
			r.Errorf("no test knows blocks of %q", block.language)
		}
	}
}

var (
	typedLine    = regexp.MustCompile(`(?m)^(\$ )?coney .*`)
	coneyCommand = regexp.MustCompile(`(?:^|[\s(])(?:coney |go run \. )+((?:'[^']*'|"[^"]*"|[^'"|<>#&;)])*)`)
	shellWord    = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|\S)+`)
)

// checkFlags asks for the help of each coney command in a line. That fails if the command or a flag does not exist.
func (r *pageReader) checkFlags(line string) {
	line, _, _ = strings.Cut(line, " # ")
	for _, found := range coneyCommand.FindAllStringSubmatch(line, -1) {
		command, _, _ := strings.Cut(found[1]+" ", " -- ")
		// If the line ends with a flag that takes a value, the first --help becomes that value.
		args := append(shellWord.FindAllString(command, -1), "--help", "--help")
		var log strings.Builder
		if cli.Run(r.Context(), args, strings.NewReader(""), io.Discard, &log) != 0 {
			r.Errorf("coney %s: %s", command, &log)
		}
	}
}

var (
	localProgram     = regexp.MustCompile(`^(coney|sqlite3|seq|echo|printf|cp|curl|mosquitto_pub|mosquitto_sub|redis-cli) `)
	backgroundServer = regexp.MustCompile(`^coney serve((?: --(?:db|line|http|amqp|resp|mqtt) \S+)*) &( +#.*)?$`)
	// needsMore matches a command that opens a port or does not end, a placeholder, and a path outside the folder.
	needsMore = regexp.MustCompile(`coney (serve|open|subscribe|work|request|bench|cluster)|--follow|--loop|mosquitto_sub|…|[ =]/\w`)
	// endsByItself matches the flags with which such a command ends at once, and opens no port.
	endsByItself = regexp.MustCompile(` --(stdio|check)\b| --follow --count | -[EC]\b`)
	// usesOwnPort matches what would bypass the test's addresses: a usual port, a client's own -h or -p, and a client
	// that is not first in its line.
	usesOwnPort = regexp.MustCompile(`--[a-z-]+ on\b| -[hp] |[|&;(] *(curl|mosquitto_|redis-cli)`)
	// anyAddress matches a URL up to its path, and a host with a port.
	anyAddress   = regexp.MustCompile(`\w+://[^\s/'"]+|[\w.]*[a-z]:\d+|\d+\.\d+\.\d+\.\d+:\d+`)
	localAddress = regexp.MustCompile(`(?:127\.0\.0\.1|localhost):(\d+)`)
)

func (r *pageReader) canRun(line string) bool {
	if backgroundServer.MatchString(line) {
		return true
	}
	line, _, _ = strings.Cut(line, " # ")
	isSelfContained := !needsMore.MatchString(line) || endsByItself.MatchString(line)
	lacksAnAddress := strings.HasPrefix(line, "curl ") && !localAddress.MatchString(line)
	if !localProgram.MatchString(line) || !isSelfContained || usesOwnPort.MatchString(line) || lacksAnAddress {
		return false
	}
	isElsewhere := func(address string) bool {
		found := localAddress.FindStringSubmatch(address)
		return found == nil || r.addresses[found[1]] == ""
	}
	return !slices.ContainsFunc(anyAddress.FindAllString(line, -1), isElsewhere)
}

// startServer runs "coney serve" with each listener on a free port. If the flags name a port for the line protocol, the
// server stands for that port only.
func (r *pageReader) startServer(flags string) {
	server := r.serve(flags + " --line 127.0.0.1:0 --http 127.0.0.1:0 --amqp 127.0.0.1:0 --resp 127.0.0.1:0 --mqtt 127.0.0.1:0")
	if _, named, found := strings.Cut(flags, "--line 127.0.0.1:"); found {
		r.addresses[strings.Fields(named)[0]] = server.addresses["line"]
		return
	}
	for protocol, port := range map[string]string{"line": "5680", "http": "15672", "amqp": "5672", "resp": "6379", "mqtt": "1883"} {
		r.addresses[port] = server.addresses[protocol]
	}
}

func (r *pageReader) address(usualPort string) string {
	if r.addresses[usualPort] == "" {
		r.Fatalf("the page has started no server for port %s", usualPort)
	}
	return r.addresses[usualPort]
}

func (r *pageReader) withRealAddresses(text string) string {
	return localAddress.ReplaceAllStringFunc(text, func(address string) string {
		return r.address(localAddress.FindStringSubmatch(address)[1])
	})
}

func (r *pageReader) hostAndPortFlags(usualPort string) string {
	host, port, err := net.SplitHostPort(r.address(usualPort))
	brokertest.Must(r, err)
	return " -h " + host + " -p " + port
}

// enter runs a line of the shell, and returns all that it printed.
func (r *pageReader) enter(line string) (string, error) {
	if folder, found := strings.CutPrefix(line, "cd "); found { // a new folder stands for another machine
		r.folder = r.path(folder)
		return "", os.MkdirAll(r.folder, 0o700)
	}
	if !r.canRun(line) {
		r.Fatalf("this needs more than a folder, so it belongs in a block of sh: %s", line)
	}
	if found := backgroundServer.FindStringSubmatch(line); found != nil {
		r.startServer(found[1])
		return "", nil
	}
	program, arguments, _ := strings.Cut(r.withRealAddresses(line), " ")
	switch program {
	case "sqlite3":
		brokertest.Program(r.T, program)
	case "curl":
		program = brokertest.Program(r.T, program) + " --silent --show-error --fail-with-body"
		arguments = strings.Replace(arguments, "-u ada ", "-u guest:guest ", 1) // or curl would ask for a password
	case "mosquitto_pub", "mosquitto_sub":
		program = brokertest.Program(r.T, program) + r.hostAndPortFlags("1883")
	case "redis-cli": // CI has only a link to the server on its PATH
		server, err := filepath.EvalSymlinks(brokertest.Program(r.T, "redis-server"))
		brokertest.Must(r, err)
		program = brokertest.Program(r.T, filepath.Join(filepath.Dir(server), program)) + " --no-raw" + r.hostAndPortFlags("6379")
	}
	return r.output("sh", "-c", program+" "+arguments)
}

// output runs a program for up to a minute, and returns all that it printed.
func (r *pageReader) output(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, brokertest.Program(r.T, program), args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = r.folder, r.command().Env, 10*time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (r *pageReader) mustSucceed(line string) {
	if out, err := r.enter(line); err != nil {
		r.Fatalf("%s: %v: %s", line, err, out)
	}
}

// varyingParts are the times of the present, also in ids, and the sizes of snapshots.
var varyingParts = regexp.MustCompile(`frozen at [\d :-]+|\b\d{13}-\d+|\.zst[:,] \d+ KiB`)

func withoutVaryingParts(text string) string {
	return varyingParts.ReplaceAllString(strings.TrimSpace(text), "")
}

func (r *pageReader) mustPrint(line, want string) {
	got, err := r.enter(line)
	showsAnError := strings.Contains("\n"+want, "\nconey: ")
	if (err != nil) != showsAnError || withoutVaryingParts(got) != withoutVaryingParts(want) {
		r.Fatalf("%s: %v: printed\n%s\nwant\n%s", line, err, got, want)
	}
}

var (
	conversation = regexp.MustCompile(`(?m)(^|  )OK\b|"ok":`)
	// exchangeLine splits a line of a conversation into a command and a reply. Either may be missing.
	exchangeLine = regexp.MustCompile(`^(.*?)(?:(?:^|  +)((?:OK|ERR|MSG|ITEM)\b.*|\{"(?:ref":\d+,"ok|op":"msg)".*))?$`)
)

// replay holds a conversation in the native protocol with the page's server.
func (r *pageReader) replay(text string) {
	conn, replies := r.dial("tcp", r.address("5680"))
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		found := exchangeLine.FindStringSubmatch(line)
		command, want := found[1], found[2]
		if command != "" {
			r.send(conn, command+"\n")
		}
		if want == "" {
			continue
		}
		if got := r.readLine(replies); withoutVaryingParts(got) != withoutVaryingParts(want) {
			r.Fatalf("got the reply\n%s\nwant\n%s", got, want)
		}
	}
	// The conversation's consumers must be gone before the next block starts.
	brokertest.Must(r, conn.(*net.TCPConn).CloseWrite())
	if rest, err := io.ReadAll(replies); err != nil || len(rest) > 0 {
		r.Fatalf("the conversation went on with %q: %v", rest, err)
	}
}

// programsOf has the files that a block of each language may quote. A test runs each of them.
var programsOf = map[string][]string{
	"go":     {"internal/test/e2e/manual_example_test.go", "broker/example*_test.go", "examples/desktop/*.go", "internal/format/tables.go"},
	"js":     {"internal/test/e2e/testdata/manual/*.mjs", "examples/desktop/*.mjs"},
	"python": {"internal/test/e2e/testdata/manual/*.py", "examples/desktop/*.py"},
}

func (r *pageReader) checkExcerpt(block codeBlock) {
	hasBlock := func(file string) bool {
		rest := r.read(file)
		for line := range strings.Lines(block.text) {
			_, after, found := strings.Cut(rest, strings.TrimSpace(line))
			if !found {
				return false
			}
			rest = after
		}
		return true
	}
	if !slices.ContainsFunc(r.filesMatching(programsOf[block.language]...), hasBlock) {
		r.Errorf("none of %v has these lines:\n%s", programsOf[block.language], block.text)
	}
}

// Each program in testdata/manual surrounds some of the manual's blocks, and checks what they do.
func TestTheManualsScripts(t *testing.T) {
	s := newShell(t)
	s.installNpmPackage()
	for _, file := range s.filesMatching("internal/test/e2e/testdata/manual/*.mjs", "internal/test/e2e/testdata/manual/*.py") {
		name := filepath.Base(file)
		t.Run(name, func(t *testing.T) {
			r := newReader(t)
			script := r.read(file)
			if localAddress.MatchString(script) {
				r.startServer("")
			}
			r.write(name, r.withRealAddresses(script))
			brokertest.Must(t, os.Symlink(s.path("node_modules"), r.path("node_modules")))
			command := []string{"node", "--experimental-websocket", "--import", r.inRepository("internal/test/e2e/testdata/manual/http/register.mjs")}
			if strings.HasSuffix(name, ".py") {
				command = []string{r.pythonWithPika()}
			} else if strings.Contains(script, "node:sqlite") && r.tool("node", "-e", `require("node:sqlite")`).Run() != nil {
				t.Skip("this version of node has no node:sqlite")
			}
			if out, err := r.output(command[0], append(command[1:], name)...); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
}

// pythonWithPika returns an interpreter that can import pika. Debian's is not always first on the path.
func (s shell) pythonWithPika() string {
	for _, python := range []string{"/usr/bin/python3", "python3"} {
		if exec.CommandContext(s.Context(), python, "-c", "import pika").Run() == nil {
			return python
		}
	}
	s.Skip("pika is not installed")
	return ""
}

var (
	link    = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.+)$`)
)

func TestTheManualsLinks(t *testing.T) {
	s := newShell(t)
	for _, page := range s.pages() {
		if strings.Contains(page, "docs") && !strings.Contains(s.read(repository+"/README.md"), "(docs/"+filepath.Base(page)+")") {
			t.Errorf("the README does not list %s", page)
		}
		for _, found := range link.FindAllStringSubmatch(s.read(page), -1) {
			name, anchor, _ := strings.Cut(found[1], "#")
			target := filepath.Join(filepath.Dir(page), cmp.Or(name, filepath.Base(page)))
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(s.read(target), -1), func(h []string) bool {
				return strings.NewReplacer(" ", "-", ",", "", "'", "", ".", "", "`", "", "/", "").Replace(strings.ToLower(h[1])) == anchor
			}) {
				t.Errorf("%s links to %s, which is not there", page, found[1])
			}
		}
	}
}
