package endure

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
)

// The flags for what has happened to a message in the soak test.
const (
	sent uint32 = 1 << iota
	confirmed
	seen
	settled // its acknowledgement got a reply
)

const soakPause = 10 * time.Millisecond

// soak is the state of the soak test, in which clients connect, work briefly and disconnect without warning.
type soak struct {
	*server
	fates                 []atomic.Uint32
	next, deaths, repeats atomic.Int64
}

func (s *soak) message(random *rand.Rand) (int64, string) {
	id, size := s.next.Add(1), 1+random.IntN(400)
	if random.IntN(200) == 0 {
		size = 100 << 10
	}
	s.fates[id].Or(sent)
	return id, fmt.Sprint(id, "-", strings.Repeat("x", size))
}

func (s *soak) see(body string, redelivered bool) *atomic.Uint32 {
	number, _, _ := strings.Cut(body, "-")
	id, _ := strconv.Atoi(number)
	before := s.fates[id].Or(seen)
	if before&seen != 0 {
		s.repeats.Add(1)
	}
	if before&sent == 0 || before&settled != 0 || before&seen != 0 && !redelivered {
		s.t.Errorf("%.20q came with redelivered=%v, and its fate was %04b", body, redelivered, before)
	}
	return &s.fates[id]
}

// connect returns a connection that is reset when the context ends.
func (s *soak) connect(life context.Context, address string) (net.Conn, error) {
	conn, err := net.Dial("tcp", address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		err = tcp.SetLinger(0)
		context.AfterFunc(life, func() { _ = conn.Close() })
	}
	return conn, err
}

func (s *soak) lineClient(life context.Context) *client {
	conn, err := s.connect(life, s.line)
	if err != nil {
		s.t.Error(err)
		runtime.Goexit()
	}
	return &client{conn, s.t, bufio.NewReader(conn)}
}

func (s *soak) publishByLine(life context.Context, random *rand.Rand) {
	for c := s.lineClient(life); ; time.Sleep(soakPause) {
		commands, ids := "BEGIN\n", [3]int64{}
		for i := range ids {
			var text string
			ids[i], text = s.message(random)
			commands += fmt.Sprintf("PUBLISH jobs priority=%d delay=%dms :%s\n", random.IntN(3), random.IntN(10)/9*50, text)
		}
		if random.IntN(50) == 0 {
			_, _ = io.WriteString(c, commands[:random.IntN(len(commands))]) // a partial write before the client dies
			return
		}
		if c.exchange(commands+"COMMIT\n", "OK", "OK", "OK", "OK", "OK") != nil {
			return
		}
		for _, id := range ids {
			s.fates[id].Or(confirmed)
		}
	}
}

func (s *soak) consumeByLine(life context.Context, random *rand.Rand) {
	c := s.lineClient(life)
	_, _ = io.WriteString(c, "PING\nCONSUME jobs prefetch=20\n") // if the connection is dead, the next read fails
	for owed := []*atomic.Uint32{nil, nil}; ; {
		head, text, _ := strings.Cut(c.next(), " :")
		switch words := strings.Fields(head); words[0] {
		case "OK":
			if owed[0] != nil {
				owed[0].Or(settled)
			}
			owed = owed[1:]
		case "MSG":
			fate, verb := s.see(text, strings.Contains(head, "redelivered=true")), "ACK"
			if random.IntN(20) == 0 {
				fate, verb = nil, "NACK"
			}
			owed = append(owed, fate)
			_, _ = fmt.Fprintln(c, verb, words[2]) // if the connection is dead, the next read fails
		default:
			return
		}
	}
}

func (s *soak) amqpChannel(life context.Context) (*amqp091.Channel, error) {
	conn, err := amqp091.DialConfig(s.amqpURL(), amqp091.Config{Dial: func(_, address string) (net.Conn, error) { return s.connect(life, address) }})
	if err != nil {
		return nil, err
	}
	return conn.Channel()
}

func (s *soak) publishByAMQP(life context.Context, random *rand.Rand) {
	ch, err := s.amqpChannel(life)
	if err != nil || ch.Confirm(false) != nil {
		return
	}
	for ; ; time.Sleep(soakPause) {
		id, text := s.message(random)
		confirm, err := ch.PublishWithDeferredConfirm("", "jobs", false, false, persistent(text))
		if err != nil {
			return
		}
		if stored, _ := confirm.WaitContext(life); !stored {
			return
		}
		s.fates[id].Or(confirmed)
	}
}

func (s *soak) consumeByAMQP(life context.Context, _ *rand.Rand) {
	ch, err := s.amqpChannel(life)
	if err != nil || ch.Qos(20, 0, false) != nil {
		return
	}
	if _, err := ch.QueueDeclare("", false, true, true, false, nil); err != nil {
		return
	}
	deliveries, err := ch.Consume("jobs", "", false, false, false, false, nil)
	if err != nil {
		return
	}
	for d := range deliveries {
		s.see(string(d.Body), d.Redelivered || life.Err() != nil) // after this client has died, another may see the message first
		_ = d.Ack(false)                                          // the connection may be dead
	}
}

func (s *soak) redisClient(life context.Context) *redis.Client {
	return redis.NewClient(&redis.Options{MaxRetries: -1, PoolSize: 1, Dialer: func(context.Context, string, string) (net.Conn, error) {
		return s.connect(life, s.resp)
	}})
}

func (s *soak) addByRedis(life context.Context, random *rand.Rand) {
	r := s.redisClient(life)
	defer r.Close() //nolint:errcheck // It has died.
	for ; ; time.Sleep(soakPause) {
		id, text := s.message(random)
		if r.XAdd(life, &redis.XAddArgs{Stream: "log", Values: []string{"body", text}}).Err() != nil {
			return
		}
		s.fates[id].Or(confirmed)
	}
}

// readByRedis first reads the entries that the previous client of this name left pending.
func (s *soak) readByRedis(life context.Context, _ *rand.Rand) {
	r := s.redisClient(life)
	defer r.Close() //nolint:errcheck // It has died.
	for from := "0"; ; time.Sleep(soakPause) {
		streams, err := r.XReadGroup(life, &redis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{"log", from}, Count: 100}).Result()
		if err != nil {
			return
		}
		for _, m := range streams[0].Messages {
			s.see(fmt.Sprint(m.Values["body"]), from == "0")
			if r.XAck(life, "log", "g", m.ID).Err() != nil {
				return
			}
		}
		if len(streams[0].Messages) == 0 {
			from = ">"
		}
	}
}

type role = func(life context.Context, random *rand.Rand)

// play runs a client in each role for the given time, and replaces each client when it dies.
func (s *soak) play(round int, length time.Duration, roles ...role) {
	over, cancel := context.WithTimeout(s.t.Context(), length)
	defer cancel()
	var all sync.WaitGroup
	for i, live := range roles {
		all.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(round), uint64(i))); over.Err() == nil; s.deaths.Add(1) {
				life, die := context.WithTimeout(over, time.Duration(random.IntN(1000))*time.Millisecond)
				live(life, random)
				die()
			}
		})
	}
	all.Wait()
}

type resourceUse struct{ goroutines, descriptors, heapKiB, residentKiB, fileKiB int }

func measure(path string) (v resourceUse) {
	var memory runtime.MemStats
	runtime.GC()
	debug.FreeOSMemory()
	runtime.ReadMemStats(&memory)
	descriptors, _ := os.ReadDir("/proc/self/fd") // without /proc these two stay zero
	status, _ := os.ReadFile("/proc/self/status")
	if m := regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status); m != nil {
		v.residentKiB, _ = strconv.Atoi(string(m[1]))
	}
	v.fileKiB = int((sizeOf(path) + sizeOf(path+"-wal")) >> 10)
	v.goroutines, v.descriptors, v.heapKiB = runtime.NumGoroutine(), len(descriptors), int(memory.HeapAlloc>>10)
	return v
}

func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}

// CONEY_SOAK=15m runs it for that long. It is not parallel, since it measures the whole process.
func TestSoak(t *testing.T) {
	length, err := time.ParseDuration(os.Getenv("CONEY_SOAK"))
	if err != nil {
		length = 3 * time.Second
	}
	const rounds = 10
	path := brokertest.Path(t)
	s := &soak{server: serve(t, path, core.Config{}), fates: make([]atomic.Uint32, 10_000+10*length/soakPause)}
	s.dial(s.line).ask("QUEUE jobs max-priority=2", "OK").ask("STREAM log max-length=5000", "OK")
	s.dial(s.resp).ask("XGROUP CREATE log g 0", "+OK")
	idle := measure(path)
	var settledIn, last resourceUse
	for round := range rounds {
		s.play(round, length/rounds, s.publishByLine, s.publishByAMQP, s.addByRedis, s.consumeByLine, s.consumeByAMQP, s.readByRedis)
		eventually(t, "the dead clients have left nothing", func() bool {
			last = measure(path)
			return last.goroutines <= idle.goroutines && last.descriptors <= idle.descriptors
		})
		t.Logf("round %d: %d messages, %d deaths, %+v", round, s.next.Load(), s.deaths.Load(), last)
		if round == 2 {
			settledIn = last
		}
	}
	if last.heapKiB > settledIn.heapKiB+8<<10 || last.residentKiB > settledIn.residentKiB*3/2+32<<10 || last.fileKiB > settledIn.fileKiB+12<<10 {
		t.Errorf("it grew from %+v to %+v", settledIn, last)
	}
	if found := findings(t, path); found != "" {
		t.Errorf("check says: %s", found)
	}
	var stored int
	eventually(t, "every confirmed message is delivered and settled", func() bool {
		s.play(rounds, 200*time.Millisecond, s.consumeByLine, s.readByRedis)
		stored = 0
		for id := range s.next.Load() + 1 {
			if fate := s.fates[id].Load(); fate&seen != 0 {
				stored++
			} else if fate&confirmed != 0 {
				return false
			}
		}
		queues, err := s.Queues(t.Context())
		return err == nil && len(queues) == 1 && queues[0].Ready+queues[0].Unacked == 0
	})
	t.Logf("%d messages were delivered, with %d redeliveries", stored, s.repeats.Load())
	must(t, s.Close())
	if stored < 10 || strings.Contains(s.log.String(), "level=ERROR") {
		t.Errorf("the log has: %.2000s", s.log)
	}
}
