package console_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/web"
)

func TestNamesHeadersAndBodiesStayText(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	for _, name := range []string{`<img src=x onerror="document.title='markup'">`, `a/b/../c?d=e&f#g%2F%u1234`, "заказы/注文 🐇", ".."} {
		p.broker(`const n = ` + quote(name) + `; await c.queue(n); await c.exchange(n, { type: "fanout" }); await c.bind(n, n, { key: n });
			await c.publish(n, { [n]: n }, { exchange: n, headers: { [n]: n }, "message-id": n })`)
		plain := func() { p.until(`!document.querySelector("main img, dialog img, #toasts img")`) }
		p.click("Routing")
		p.lists(".forest .name", name, name, name)
		plain()
		p.click("Queues")
		p.sees("1–1 of 1")
		p.click(name)
		p.lists("h1", name)
		p.clickOn(`document.querySelector(".row")`)
		p.lists(".details h3:last-of-type + dl .name", name, name)
		plain()
		p.do(chromedp.Reload())
		p.lists(".row .key", name)
		p.click("Delete")
		p.sees("Delete the queue “" + name + "”?")
		plain()
		p.click("Delete")
		p.sees("No queues", "Deleted “"+name+"”")
		plain()
		p.broker(`await c.call("delete-exchange", { name: ` + quote(name) + ` })`)
	}
}

func TestARedisKeyOfAnyBytesCanBeOpened(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	client := s.redis(t)
	for key, shown := range map[string]string{"a\xff\n\u202eb": `a\udcff\u000a\u202eb`, "": `""`} {
		brokertest.Must(t, client.RPush(t.Context(), key, "item").Err())
		p.click("Lists")
		p.click(shown)
		p.click("Push")
		p.fill("body", "another")
		p.click("Push")
		p.lists(".row .preview", "item", "another")
		p.click("Delete")
		p.click("Delete")
		p.sees("No lists")
		if left := client.Exists(t.Context(), key).Val(); left != 0 {
			t.Errorf("%q is still there", key)
		}
		p.click("Queues")
	}
}

func TestThePolicyForbidsMarkupAndOtherOrigins(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t, "TrustedHTML", "Content Security Policy")
	other := foreignPage(t)
	p.equal(p.eval(`try { document.body.innerHTML = "<b>x</b>" } catch (error) { return error.name }`), "TypeError")
	p.equal(p.eval(`return fetch(`+quote(other)+`, { mode: "no-cors" }).then(() => "sent", () => "blocked")`), "blocked")
}

func foreignPage(t *testing.T) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<!doctype html><body>elsewhere")
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAPageFromAnotherOriginCanDoNothingUnlessAllowed(t *testing.T) {
	t.Parallel()
	allowed, foreign := foreignPage(t), foreignPage(t)
	s := newSite(t, web.Options{AllowOrigins: []string{allowed}})
	brokertest.Must(t, s.DeclareQueue(t.Context(), "jobs", queue.Options{}))
	p := newTab(t, foreign, "") // the browser logs each refusal
	base := "const base = " + quote(s.url) + ";"
	for what, script := range map[string]string{
		"import": `await import(base + "/coney.js")`,
		"read":   `await fetch(base + "/api/queues")`,
		"socket": `await new Promise((onopen, onerror) => Object.assign(new WebSocket(base + "/ws"), { onopen, onerror }))`,
	} {
		if got := p.eval(base + "try {" + script + `; return "done" } catch { return "refused" }`); got != "refused" {
			t.Errorf("%s: %s", what, got)
		}
	}
	p.eval(base + `await fetch(base + "/api/exchanges/%2F/amq.default/publish", { method: "POST", mode: "no-cors",
			body: JSON.stringify({ routing_key: "jobs", payload: "x", payload_encoding: "string", properties: {} }) }).catch(() => {});
		await new Promise((onload) => document.body.append(Object.assign(document.createElement("iframe"), { src: base, onload })))`)

	p.do(chromedp.Navigate(allowed))
	p.equal(p.eval(base+`const c = await (await import(base + "/coney.js")).connect(); await c.publish("jobs", "allowed");
		return (await c.browse("jobs")).messages.map((m) => m.text())`), "allowed")
}

func TestFilesAreServedWithSecurityHeaders(t *testing.T) {
	t.Parallel()
	handler := web.Handler(brokertest.Open(t), web.Options{})
	get := func(url, tag string) *httptest.ResponseRecorder {
		r, w := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRecorder()
		r.RemoteAddr = "127.0.0.1:1"
		r.Header.Set("If-None-Match", tag)
		handler.ServeHTTP(w, r)
		return w
	}
	for path, kind := range map[string]string{"/": "text/html", "/example/": "text/html", "/coney.js": "text/javascript", "/coney.d.ts": "text/plain"} {
		w := get("http://localhost"+path, "")
		h := w.Header()
		if w.Code != http.StatusOK || !strings.HasPrefix(h.Get("Content-Type"), kind) || !strings.Contains(h.Get("Content-Security-Policy"), "frame-ancestors 'none'") {
			t.Errorf("%s: %d %v", path, w.Code, h)
		}
		if code := get("http://localhost"+path, h.Get("ETag")).Code; code != http.StatusNotModified {
			t.Errorf("%s again: %d", path, code)
		}
	}
	for url, want := range map[string]int{"http://localhost/console/": http.StatusNotFound, "http://rebound.example/": http.StatusForbidden} {
		if code := get(url, "").Code; code != want {
			t.Errorf("%s: %d, want %d", url, code, want)
		}
	}
}

func TestLoginAndPermissions(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	p.broker(`await c.queue("mine"); await c.queue("theirs"); await c.publish("mine", "for the reader")`)
	p.click("Users")
	p.click("New user")
	p.fill("name", "root")
	p.fill("password", "the root's password\r")
	p.sees("Password or token")
	p.logIn("root", "a guess")
	p.sees("Wrong user, password or token.")
	p.logIn("root", "the root's password")
	p.sees("administrator", "1 token")
	if stored := p.eval(`return JSON.stringify([sessionStorage, localStorage, document.cookie, location.href])`); strings.Contains(stored, "root's") {
		t.Errorf("the browser keeps %s", stored)
	}
	brokertest.Must(t, s.AddUser(t.Context(), "reader", "the reader's password", broker.Role{}))
	p.do(chromedp.Reload())
	p.click("Grant")
	p.fill("configure", "^$")
	p.fill("write", "^$")
	p.fill("read", "^mine$\r")
	p.sees("Saved the rights of “reader” in “/”.")
	p.click("Permissions")
	p.sees("^mine$")
	p.click("Log out")
	p.sees("Password or token")
	if tokens, err := s.Tokens(t.Context()); err != nil || len(tokens) > 0 {
		t.Errorf("after logging out there are the tokens %v: %v", tokens, err)
	}

	p.logIn("reader", "the reader's password")
	p.lists("nav[aria-label=Main] a", "Overview", "Queues", "Streams", "Lists", "Routing", "Schedules", "Devices", "MQTT", "Connections")
	p.click("Queues")
	p.lists("tbody a", "mine")
	p.click("mine")
	p.sees("for the reader")
	p.click("Delete")
	p.click("Delete")
	p.sees(`User "reader" may not configure "mine"`)
	p.visit("/queues/theirs")
	p.sees(`may not use "theirs"`)
	p.visit("/sql")
	p.click("Run")
	p.sees("is not an administrator")
	brokertest.Must(t, s.DeleteUser(t.Context(), "reader"))
	p.sees("Your login has ended.")
}
