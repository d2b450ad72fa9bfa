package ws_test

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/ws"
)

func identifyAs(who ws.Identity, err error) ws.Options {
	return ws.Options{Identify: func(*http.Request) (ws.Identity, error) { return who, err }}
}

// refusal returns the response to a plain request from another machine.
func refusal(t *testing.T, b *broker.Broker, options ws.Options, host string) (status int, text string) {
	t.Helper()
	response := httptest.NewRecorder()
	ws.Handler(b, options).ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+host+"/ws", nil))
	return response.Code, response.Body.String()
}

func TestOptionsThatCannotLimitAClientAreRefused(t *testing.T) {
	b, identify := brokertest.Open(t), identifyAs(ws.Identity{}, nil).Identify
	for cause, options := range map[string]ws.Options{
		"the read ":          {Rights: &broker.Rights{Read: "("}},
		"needs Rights":       {Vhost: "/"},
		"cannot have Rights": {Identify: identify, Rights: &broker.Rights{}},
		"Rights or Vhost":    {Identify: identify, Vhost: "/"},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		brokertest.Must(t, err)
		if err := ws.Serve(b, listener, options); !errors.Is(err, message.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("Serve gave %v, want %q", err, cause)
		}
		if status, text := refusal(t, b, options, "localhost"); status != http.StatusInternalServerError || !strings.Contains(text, cause) {
			t.Errorf("Handler gave %d %s, want %q", status, text, cause)
		}
	}
}

func TestAnIdentityThatCannotBeUsedLetsNobodyIn(t *testing.T) {
	b := brokertest.Open(t)
	for cause, who := range map[string]ws.Identity{
		"no user named":     {User: "ada"},
		"no vhost":          {Vhost: "missing"},
		"not both":          {User: "ada", Rights: broker.Rights{Read: ".*"}},
		"control character": {Name: "a\nb"},
		"the write ":        {Rights: broker.Rights{Write: "("}},
	} {
		if status, text := refusal(t, b, identifyAs(who, nil), "localhost"); status != http.StatusInternalServerError || !strings.Contains(text, cause) {
			t.Errorf("%+v gave %d %s, want %q", who, status, text, cause)
		}
	}
	status, text := refusal(t, b, identifyAs(ws.Identity{}, errors.New("private")), "localhost")
	if status != http.StatusForbidden || strings.Contains(text, "private") {
		t.Errorf("the app's refusal gave %d %s", status, text)
	}
}

func TestRightsWithoutALoginAreGuardedAgainstRebindingOnEveryMachine(t *testing.T) {
	b, options := brokertest.Open(t), ws.Options{Rights: &broker.Rights{}, AllowHosts: []string{"app.example"}}
	if status, text := refusal(t, b, options, "other.example"); status != http.StatusForbidden {
		t.Errorf("another host name gave %d %s", status, text)
	}
	if status, text := refusal(t, b, options, "app.example"); status != http.StatusUpgradeRequired {
		t.Errorf("the allowed host name gave %d %s", status, text)
	}
}
