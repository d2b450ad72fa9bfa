package console_test

import (
	"os"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/web"
)

func TestTheJavaScriptClient(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile("testdata/client.js")
	brokertest.Must(t, err)
	p := newTab(t, newSite(t, web.Options{}).url+"/coney.d.ts", "favicon", "404")
	for name := range strings.SplitSeq(p.eval(string(script)+`; globalThis.run = run; return Object.keys(cases).join("|")`), "|") {
		t.Run(name, func(t *testing.T) { tab{t, p.ctx}.eval("await run(" + quote(name) + ")") })
	}
}

func TestTheExampleMissesNoLineAcrossARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, web.Options{})
	p := newTab(t, s.url+"/example/", "WebSocket connection")
	p.lists("[role=status]", "open")
	p.fill("line", "<b>one</b>\r")
	p.lists("li", "<b>one</b>")
	brokertest.Must(t, s.Close())
	p.lists("[role=status]", "reconnecting")
	s.start(t)
	p.broker(`await c.publish("chat", "two")`)
	p.lists("[role=status]", "open")
	p.fill("line", "three\r")
	p.lists("li", "<b>one</b>", "two", "three")
}
