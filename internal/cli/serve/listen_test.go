package serve

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
)

// withFlags returns settings that have only these flags of the listeners. It opens no port.
func withFlags(t *testing.T, flags string) (s *settings) {
	t.Helper()
	app := cli.App{Flags: listenFlags(), Action: func(c *cli.Context) error {
		s = &settings{flags: c}
		return nil
	}}
	brokertest.Must(t, app.Run(strings.Fields("serve "+flags)))
	return s
}

func TestOnIsTheUsualLoopbackAddress(t *testing.T) {
	firstRelease := []string{"line 127.0.0.1:5680", "http 127.0.0.1:15672", "amqp 127.0.0.1:5672", "resp 127.0.0.1:6379"}
	for flags, more := range map[string][]string{
		"":                        nil,
		"--amqp on":               nil,
		"--mqtt on --mqtt-tls on": {"mqtt 127.0.0.1:1883", "mqtt-tls 127.0.0.1:8883"},
	} {
		addresses, err := withFlags(t, flags).listenAddresses()
		var got []string
		for _, a := range addresses {
			got = append(got, a.flag()+" "+a.where)
		}
		if err != nil || !slices.Equal(got, slices.Concat(firstRelease, more)) {
			t.Errorf("%q: got %q, %v", flags, got, err)
		}
	}
}

func TestAPassedSocketIsKnownByThePortOfOn(t *testing.T) {
	a, err := withFlags(t, "--mqtt on").identify(os.Stdin, &net.TCPAddr{Port: 1883})
	if err != nil || a.flag() != "mqtt" {
		t.Errorf("got %q, %v", a.flag(), err)
	}
}

func TestANodeWithoutALeaderRefusesMQTTInTheClientsVersion(t *testing.T) {
	const why = "there is no leader"
	small := &mqttwire.Properties{MaxPacketSize: 16}
	small.Set(mqttwire.PropMaxPacketSize)
	for _, c := range []struct {
		connect mqttwire.Connect
		want    string
	}{
		{mqttwire.Connect{Version: mqttwire.V31}, "\x20\x02\x00\x03"},
		{mqttwire.Connect{Version: mqttwire.V311}, "\x20\x02\x00\x03"},
		{mqttwire.Connect{Version: mqttwire.V5}, "\x20\x18\x00\x88\x15\x1f\x00\x12" + why},
		{mqttwire.Connect{Version: mqttwire.V5, Properties: small}, "\x20\x03\x00\x88\x00"},
	} {
		near, far := net.Pipe()
		go refuseClient("mqtt", far, errors.New(why))
		brokertest.Must(t, mqtttest.NewConn(near, c.connect.Version).WritePackets(&c.connect))
		got := make([]byte, 64)
		if n, err := near.Read(got); err != nil || string(got[:n]) != c.want {
			t.Errorf("%v: got %q, %v; want %q", c.connect.Version, got[:n], err, c.want)
		}
	}
}
