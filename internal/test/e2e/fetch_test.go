package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/coney/coney/internal/test/brokertest"
)

// publishReadings fills a stream with JSON readings as a device might send them, and returns the bytes of their bodies.
func (s shell) publishReadings(count int) int {
	s.Helper()
	var lines strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	for n := range count {
		fmt.Fprintf(&lines, `{"device":"pump-%d","seq":%d,"bar":%.2f,"temp":%.1f,"state":"running","driver":{"name":"Driver %d"}}`+"\n",
			n%8, n, 2+random.Float64(), 40+10*random.Float64(), n/1000)
	}
	s.run("stream create blackbox")
	s.feed(lines.String(), "publish", "blackbox")
	return lines.Len() - count
}

func (s shell) compress(name string, parts ...string) {
	s.Helper()
	var packed bytes.Buffer
	w, err := zstd.NewWriter(&packed)
	brokertest.Must(s, err)
	for _, part := range parts {
		s.send(w, part)
	}
	brokertest.Must(s, w.Close())
	s.write(name, packed.String())
}

func TestEveryReaderTakesACompressedFile(t *testing.T) {
	s := newShell(t)
	temporary := t.TempDir()
	s.variables = []string{"TMPDIR=" + temporary, "TMP=" + temporary}
	bodyBytes := s.publishReadings(5000)
	s.run("snapshot gw-7.db.zst")
	if size := len(s.content("gw-7.db.zst")); size > bodyBytes/2 {
		t.Errorf("%d bytes of bodies take %d", bodyBytes, size)
	}
	s.write("piped", s.run("snapshot - --zstd"))
	s.write("piped.db", s.run("snapshot -"))
	s.compress("first-format.db.zst", s.read(formatFile(1, ".db")))
	s.checkViews(1, "first-format.db.zst")
	for _, name := range []string{"gw-7.db.zst", "piped", "piped.db"} {
		s.expect("check "+name, name+" is sound, with 5,000 messages\n")
	}
	s.shows("inspect gw-7.db.zst", "blackbox stream 5,000")
	s.shows("browse blackbox --db gw-7.db.zst --from 4999", `"seq":4999`)
	s.refuses("publish blackbox x --db gw-7.db.zst", 1, "is compressed, so it can only be looked at")
	s.refuses("serve --stdio --db gw-7.db.zst", 1, "--fork")
	s.run("merge gw-7.db.zst --db hub.db")
	s.run("recover recovered.db --db gw-7.db.zst")
	s.run("snapshot plain.db --db gw-7.db.zst")
	s.expectRows("hub.db", "SELECT origin, count(*) FROM stream_entries", "gw-7,5000")
	for _, name := range []string{"recovered.db", "plain.db", "gw-7.db.zst"} {
		if s.run("export "+name) != s.run("export") {
			t.Errorf("%s has other messages", name)
		}
	}
	fork := s.serve("--fork --db gw-7.db.zst --line 127.0.0.1:0")
	s.converse(fork.addresses["line"], "SHOW-STREAM blackbox", "length=5000")
	s.stop(fork, os.Interrupt)
	if left, _ := filepath.Glob(filepath.Join(temporary, "*coney-[rs]*")); len(left) > 0 {
		t.Errorf("the temporary folder has %s", left)
	}
}

func TestACompressedFileThatIsBadOrTooLargeIsRefused(t *testing.T) {
	s := newShell(t)
	s.importSensors()
	s.run("snapshot whole.db")
	whole := s.content("whole.db")
	s.compress("whole.zst", whole)
	packed := s.content("whole.zst")
	s.write("cut.zst", packed[:len(packed)/2])
	s.write("flipped.zst", packed[:len(packed)-1]+string([]byte{^packed[len(packed)-1]}))
	s.compress("zeros.zst", strings.Repeat("\x00", 1<<20))
	s.compress("padded.zst", whole, strings.Repeat("\x00", 1<<20))
	s.compress("huge.zst", whole[:28], "\x40\x00\x00\x00", whole[32:]) // the count of pages
	for name, cause := range map[string]string{
		"cut.zst": "cut short", "flipped.zst": "cannot be expanded", "zeros.zst": "holds no SQLite database",
		"padded.zst": "expands past the size that its database states", "huge.zst": "expands to 8.0 TiB, and the limit is 4.0 GiB",
	} {
		for _, command := range []string{"inspect %s", "check %s", "open --no-browser %s", "merge %s --db out.db", "snapshot out.db --after %s", "stream list --db %s"} {
			s.refuses(fmt.Sprintf(command, name), 1, cause)
		}
	}
	s.variables = []string{"CONEY_UNPACK_LIMIT=100kB"}
	s.refuses("export whole.zst", 1, "the limit is 98 KiB; CONEY_UNPACK_LIMIT")
}

// cutter relays connections to a server, and cuts each after the server has sent some bytes on it.
type cutter struct {
	address string
	// after is how many bytes a connection gets, and sent counts them all. Once sent has reached total, every connection
	// is refused.
	after, total, sent atomic.Int64
	target             atomic.Pointer[string]
}

func (s shell) newCutter(target string) *cutter {
	s.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.Must(s, err)
	s.Cleanup(func() { _ = listener.Close() })
	c := &cutter{address: listener.Addr().String()}
	c.target.Store(&target)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			c.relay(client)
		}
	}()
	return c
}

func (c *cutter) relay(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", *c.target.Load())
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	// Enough for the greeting always passes, so that a command gives up at once and does not wait for the broker.
	const greeting = 1000
	n, _ := io.CopyN(client, server, max(min(c.after.Load(), c.total.Load()-c.sent.Load()), greeting))
	c.sent.Add(n)
	if tcp, ok := client.(*net.TCPConn); ok { // a plain Close could discard what the client has yet to read
		_ = tcp.CloseWrite()
		_, _ = io.Copy(io.Discard, client)
	}
}

func TestABrokenDownloadResumes(t *testing.T) {
	s := newShell(t)
	s.publishReadings(30_000)
	server := s.serve("--line 127.0.0.1:0")
	link := s.newCutter(server.addresses["line"])
	fetch := func(name string) []string {
		return []string{"snapshot", name, "--url", "coney://" + link.address, "--redact", "$.driver.name"}
	}
	link.after.Store(100_000)
	link.total.Store(1 << 40)
	s.feed("", fetch("1.db.zst")...)
	size := int64(len(s.content("1.db.zst")))
	if sent := link.sent.Swap(0); size < 400_000 || sent > size*5/4 {
		t.Errorf("%d bytes took %d on a link that broke every 100,000", size, sent)
	}
	s.expectRows("1.db.zst", "SELECT count(*), count(json ->> '$.driver.name') FROM stream_entries", "30000,0")

	// The link stays down, and a later command finishes the same snapshot.
	interrupt := func(name string) {
		link.sent.Store(0)
		link.total.Store(size / 2)
		if r := s.try("", fetch(name)...); r.code != 1 || !strings.Contains(r.err, "the same command goes on from there") {
			t.Fatalf("a dead link gave %+v", r)
		}
		link.after.Store(1 << 40)
		link.total.Store(1 << 40)
		link.sent.Store(0)
	}
	interrupt("2.db")
	s.run("publish blackbox {}")
	s.warns("resuming an earlier download", fetch("2.db")...)
	s.expect("check 2.db", "2.db is sound, with 30,000 messages\n")

	// Other flags, or a broker that has restarted, must not be spliced onto the old bytes.
	interrupt("3.db")
	s.warns("starting again", append(fetch("3.db"), "--where", "offset < 7")...)
	s.expect("check 3.db", "3.db is sound, with 7 messages\n")
	interrupt("4.db")
	s.kill(server)
	link.target.Store(new(s.serve("--line 127.0.0.1:0").addresses["line"]))
	s.warns("starting again", fetch("4.db")...)
	s.expect("check 4.db", "4.db is sound, with 30,001 messages\n")
	if strings.Contains(s.files(), "partial") {
		t.Errorf("the folder has %s", s.files())
	}
}

func TestOnlyAnAdministratorFetchesASnapshotAndItsCredentials(t *testing.T) {
	s := newShell(t)
	s.importSensors()
	server := s.serve("--line 127.0.0.1:0")
	at := server.addresses["line"]
	s.refuses("snapshot out.db --credentials --url coney://"+at, 1, "only an administrator or the file's owner")
	s.feed("first\n", "user", "add", "ada", "--admin")
	s.feed("second\n", "user", "add", "till", "--read", ".*")
	s.refuses("snapshot out.db --url coney://till:second@"+at, 1, "not an administrator")
	s.refuses("snapshot out.db --stream nothing --url coney://ada:first@"+at, 1, `no stream named "nothing"`)
	s.write("plain.db", s.run("snapshot - --url coney://ada:first@"+at))
	s.run("snapshot backup.db --credentials --url coney://ada:first@" + at)
	s.expectRows("plain.db", "SELECT count(*) FROM user UNION ALL SELECT count(*) FROM entry", "0 102")
	s.expectRows("backup.db", "SELECT name FROM user", "ada till")
}

func TestADeviceWhoseCardIsFullSendsASnapshot(t *testing.T) {
	s := newShell(t)
	card := brokertest.SmallDisk(t)
	device := s
	device.variables = []string{"TMPDIR=" + card, "CONEY_DB=" + filepath.Join(card, "coney.db")}
	device.publishReadings(70_000)
	server := device.serve("--line 127.0.0.1:0")
	brokertest.FillDisk(t, card)
	s.run("snapshot fetched.db.zst --url coney://" + server.addresses["line"])
	s.write("live.db", device.run("snapshot - --redact $.driver.name"))
	s.kill(server)
	s.write("crashed.db", device.run("snapshot -"))
	for _, name := range []string{"fetched.db.zst", "live.db", "crashed.db"} {
		s.expect("check "+name, name+" is sound, with 70,000 messages\n")
	}
	device.warns("nothing is newer", "snapshot", "-", "--after", "live.db")
	device.run("inspect")
	for _, name := range []string{"out.db", "out.db.zst"} {
		if r := device.try("", "snapshot", filepath.Join(card, name)); r.code != 1 || !strings.Contains(r.err, "full") && !strings.Contains(r.err, "no space") {
			t.Errorf("a snapshot onto the full card gave %+v", r)
		}
	}
	device.refuses("inspect fetched.db.zst", 1, "free")
}
