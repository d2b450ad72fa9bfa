//go:build linux

package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coney/coney/internal/ship/remote"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
)

// sensorReading returns a key, and a body of about 45 bytes whose numbers are random.
func sensorReading(random *rand.Rand) (key, body string) {
	sensor := random.IntN(20)
	return fmt.Sprintf("sensors.t-%02d", sensor), fmt.Sprintf(`{"sensor":"t-%02d","temp":%.3f,"rh":%.3f}`, sensor, 10+20*random.Float64(), 20+60*random.Float64())
}

// benchmarkHub is a server with a TLS port beside its plain one.
type benchmarkHub struct {
	*measured
	secure, certificate string
}

func launchHub(b *testing.B) benchmarkHub {
	b.Helper()
	example := httptest.NewTLSServer(nil) // only for its certificate, which is valid for 127.0.0.1
	example.Close()
	pair := example.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	brokertest.Must(b, err)
	hub := benchmarkHub{secure: example.Listener.Addr().String(), certificate: filepath.Join(b.TempDir(), "hub.pem")}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	brokertest.Must(b, os.WriteFile(hub.certificate, text, 0o600))
	hub.measured = launch(b, brokertest.Path(b), "", "--line-tls", hub.secure, "--tls-cert", hub.certificate)
	b.Cleanup(func() { hub.stop(syscall.SIGKILL) })
	hub.ask("STREAM readings")
	return hub
}

func (h benchmarkHub) url(secure bool, address string) string {
	if secure {
		return "coneys://" + address + "?cacertfile=" + h.certificate
	}
	return "coney://" + address
}

func (m *measured) awaitLength(stream string, length int) {
	for !strings.Contains(m.ask("SHOW-STREAM "+stream), fmt.Sprintf(" length=%d ", length)) {
		time.Sleep(20 * time.Millisecond)
	}
}

// BenchmarkLinkBytes counts what passes a relay in both directions, with the handshakes, for each byte of a body. Run it
// with -benchtime 1x.
func BenchmarkLinkBytes(b *testing.B) {
	for _, run := range []struct {
		name, flags  string
		secure, live bool
	}{{"live-tls", "", true, true}, {"live", "", false, true}, {"live-tls-batch-5s", "--batch 5s", true, true}, {"backlog-tls", "", true, false}} {
		b.Run(run.name, func(b *testing.B) {
			hub, db, random := launchHub(b), brokertest.Path(b), rand.New(rand.NewPCG(1, 2))
			relay := brokertest.NewRelay(b, hub.address)
			if run.secure {
				relay.SetTarget(hub.secure)
			}
			device := launch(b, db, "", "--sync", "1s")
			defer device.stop(syscall.SIGTERM)
			device.ask("STREAM readings")
			device.ask("BIND amq.topic readings key=#")
			addRule := func() {
				args := append([]string{"forward", "add", "readings", hub.url(run.secure, relay.Address), "--db", db}, strings.Fields(run.flags)...)
				brokertest.Must(b, exec.Command(binary, args...).Run())
			}
			count, bodies, tick := 20_000, 0, time.NewTicker(time.Second/20)
			defer tick.Stop()
			if run.live {
				count = 1200
				addRule()
			}
			for range count {
				key, body := sensorReading(random)
				device.ask("PUBLISH " + key + " exchange=amq.topic :" + body)
				if bodies += len(body); run.live {
					<-tick.C
				}
			}
			addRule()
			hub.awaitLength("readings", count)
			b.ReportMetric(float64(relay.Bytes.Load())/float64(bodies), "link-bytes/body-byte")
			b.ReportMetric(float64(bodies)/float64(count), "body-bytes")
		})
	}
}

// BenchmarkHub shows the memory of a hub with a thousand devices. Each has two TLS links: one pushes readings, and one
// pulls a queue. They first send a reading a second, and then each a backlog at once. Run it with -benchtime 1x.
func BenchmarkHub(b *testing.B) {
	const devices, liveReadings, backlog = 1000, 10, 2000
	hub := launchHub(b)
	target, err := url.Parse(hub.url(true, hub.secure))
	brokertest.Must(b, err)
	var confirmed atomic.Int64
	options := remote.Options{Timeout: 30 * time.Second, Confirmed: func(n int) { confirmed.Add(int64(n)) }}
	var live, done sync.WaitGroup
	backlogs := make(chan struct{})
	var opened []func()
	for i := range devices {
		name := fmt.Sprint("gw-", i)
		link, err := remote.Open(b.Context(), target, options)
		brokertest.Must(b, err)
		coney, _ := link.(*remote.Coney)
		push, err := coney.StartPush(remote.PushOptions{To: "readings", Origin: name})
		brokertest.Must(b, err)
		commands, err := remote.PullConey(b.Context(), target, options, remote.PullOptions{From: "cmd." + name, Kind: "queue"}, remote.ConeyPullOptions{Puller: name})
		brokertest.Must(b, err)
		closeAfter(b, link, commands)
		push.Heartbeat(0)

		random, origin := rand.New(rand.NewPCG(uint64(i), 0)), store.Origin{Name: name, Stream: store.NewIdentity() + "@0123456789ab", Offset: -1}
		send := func(count int) {
			items := make([]remote.Item, count)
			for n := range items {
				key, body := sensorReading(random)
				origin.Offset, origin.Time = origin.Offset+1, time.Now().UnixMilli()
				items[n] = remote.Item{Message: &message.Message{Exchange: "amq.topic", Key: key, Body: []byte(body)}, Origin: new(origin)}
			}
			push.Send(items, 0)
		}
		live.Add(1)
		opened = append(opened, func() {
			for range liveReadings {
				time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
				send(1)
			}
			live.Done()
			<-backlogs
			send(backlog)
			for confirmed.Load() < devices*(liveReadings+backlog) && b.Context().Err() == nil {
				push.Heartbeat(0)
				time.Sleep(5 * time.Second)
			}
		})
	}
	for _, device := range opened {
		done.Go(device)
	}
	for i := range devices {
		hub.ask(fmt.Sprintf("PUBLISH cmd.gw-%d :reboot", i))
	}
	live.Wait()
	b.ReportMetric(hub.mebibytes("VmHWM"), "live-MiB")
	began := time.Now()
	close(backlogs)
	hub.awaitLength("readings", devices*(liveReadings+backlog))
	b.ReportMetric(devices*backlog/time.Since(began).Seconds(), "backlog-msg/s")
	b.ReportMetric(hub.mebibytes("VmHWM"), "backlog-MiB")
	done.Wait()
}

func closeAfter(b *testing.B, closers ...io.Closer) {
	b.Helper()
	for _, closer := range closers {
		b.Cleanup(func() { _ = closer.Close() }) // the hub may have closed first
	}
}
