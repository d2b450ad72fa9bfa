package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
)

// mqttLogin is how a Paho client connects. Its methods send a message to the client itself with QoS 2.
type mqttLogin struct {
	url, user, password string
	tls                 *tls.Config
}

func (l mqttLogin) echoIn311(ctx context.Context) error {
	c := paho3.NewClient(paho3.NewClientOptions().AddBroker(l.url).SetProtocolVersion(4).SetTLSConfig(l.tls).
		SetUsername(l.user).SetPassword(l.password).SetAutoReconnect(false))
	wait := func(token paho3.Token) error {
		token.Wait()
		return token.Error()
	}
	if err := wait(c.Connect()); err != nil {
		return err
	}
	defer c.Disconnect(1000)
	echoed := make(chan struct{}, 1)
	if err := wait(c.Subscribe("echo", 2, func(paho3.Client, paho3.Message) { echoed <- struct{}{} })); err != nil {
		return err
	}
	return awaitEcho(ctx, echoed, wait(c.Publish("echo", 2, false, "hi")))
}

func (l mqttLogin) echoIn5(ctx context.Context) error {
	at, err := url.Parse(l.url)
	if err != nil {
		return err
	}
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	echoed := make(chan struct{}, 1)
	config := autopaho.ClientConfig{
		ServerUrls: []*url.URL{at}, TlsCfg: l.tls, ConnectUsername: l.user, ConnectPassword: []byte(l.password),
		CleanStartOnInitialConnection: true, OnConnectError: refuse,
	}
	config.OnPublishReceived = append(config.OnPublishReceived, func(paho.PublishReceived) (bool, error) {
		echoed <- struct{}{}
		return true, nil
	})
	c, err := autopaho.NewConnection(ctx, config)
	if err != nil {
		return err
	}
	defer c.Disconnect(ctx) //nolint:errcheck // The result is known by then.
	if c.AwaitConnection(ctx) != nil {
		return context.Cause(ctx)
	}
	if _, err := c.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "echo", QoS: 2}}}); err != nil {
		return err
	}
	_, err = c.Publish(ctx, &paho.Publish{Topic: "echo", QoS: 2, Payload: []byte("hi")})
	return awaitEcho(ctx, echoed, err)
}

func awaitEcho(ctx context.Context, echoed <-chan struct{}, publishErr error) error {
	if publishErr != nil {
		return publishErr
	}
	select {
	case <-echoed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestPahoLogsInOverTLSAndWebSocket(t *testing.T) {
	s := newShell(t)
	ca := s.certify("ca.pem", "ca", nil)
	s.certify("hub.pem", "hub", ca)
	anonymous := &tls.Config{RootCAs: x509.NewCertPool()}
	anonymous.RootCAs.AddCert(ca.Leaf)
	certified := &tls.Config{RootCAs: anonymous.RootCAs, Certificates: []tls.Certificate{*s.certify("device.pem", "device", ca)}}
	s.feed("hush-hush\n", "user", "add", "device", "--admin")
	token := strings.TrimSpace(s.run("token create device"))
	at := s.serve("--mqtt-tls 127.0.0.1:0 --http-tls 127.0.0.1:0 --tls-cert hub.pem --tls-client-ca ca.pem").addresses
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	for _, address := range []string{"mqtts://" + at["mqtt-tls"], "wss://" + at["http-tls"] + "/mqtt"} {
		for name, login := range map[string]mqttLogin{
			"password":    {address, "device", "hush-hush", anonymous},
			"token":       {address, "device", token, anonymous},
			"certificate": {address, "", "", certified},
		} {
			if err := errors.Join(login.echoIn311(ctx), login.echoIn5(ctx)); err != nil {
				t.Errorf("%s with a %s: %v", address, name, err)
			}
		}
		stranger := mqttLogin{address, "", "", anonymous}
		if err := stranger.echoIn311(ctx); !errors.Is(err, packets.ErrorRefusedNotAuthorised) {
			t.Errorf("%s without a login, in 3.1.1: %v", address, err)
		}
		err := stranger.echoIn5(ctx)
		if refused, ok := errors.AsType[*autopaho.ConnackError](err); !ok || refused.ReasonCode != byte(mqttwire.NotAuthorized) {
			t.Errorf("%s without a login, in 5: %v", address, err)
		}
	}
}

func TestTheLongestSessionExpiryHoldsOnEveryListener(t *testing.T) {
	s := newShell(t)
	for _, bad := range []string{"0", "1500ms", "60000d", "soon"} {
		s.refuses("serve --stdio --mqtt-max-session-expiry "+bad, 2, "whole seconds from 1s")
	}
	if got := s.files(); got != "" {
		t.Errorf("the refused starts left %s", got)
	}
	for setting, want := range map[string]uint32{"": 7 * 24 * 3600, "90s": 90, "off": 0} {
		server := s.with("CONEY_MQTT_MAX_SESSION_EXPIRY="+setting, "CONEY_MQTT=127.0.0.1:0").serve("--http 127.0.0.1:0")
		connect := mqttwire.Connect{CleanStart: true, Properties: mqtttest.Expiry(1 << 30)}
		socket, err := paho3.NewWebsocket("ws://"+server.addresses["http"]+"/ws", nil, time.Minute, nil, nil)
		brokertest.Must(t, err)
		clients := []*mqtttest.Client{mqtttest.Dial(t, server.addresses["mqtt"], connect), mqtttest.Connect(t, socket, connect)}
		if list := s.run("connection list --json"); strings.Count(list, `"protocol":"mqtt"`) != len(clients) {
			t.Errorf("the connections are %s", list)
		}
		for _, c := range clients {
			if got := c.Connack.Properties.SessionExpiry; got != want { // a CONNACK has no expiry if the client's is granted
				t.Errorf("with %q, the CONNACK has the expiry %d, want %d", setting, got, want)
			}
			c.Leave()
		}
		brokertest.Must(t, server.in.Close())
		s.wait(server)
	}
}
