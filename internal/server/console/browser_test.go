package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/web"
)

// browser is a Chromium with one tab, which serves one test after another. Opening a tab costs nearly as much as a test,
// and a tab that is behind another is seldom drawn, which delays its events.
type browser struct {
	tab  context.Context //nolint:containedctx // It is nil until the browser is started.
	stop func()
}

// idleBrowsers has those that no test is using. There are several, since a test often waits for the console's next poll.
var idleBrowsers = make(chan *browser, 4)

func TestMain(m *testing.M) {
	brokertest.SetParallel(cap(idleBrowsers))
	for range cap(idleBrowsers) {
		idleBrowsers <- &browser{}
	}
	m.Run()
	for range cap(idleBrowsers) {
		(<-idleBrowsers).close()
	}
}

// economies turn off parts of Chromium that no test needs, and that together cost more processor time than the pages do.
var economies = map[string]any{
	// Nothing of the browser's own window is drawn, and a page is drawn 15 times a second at most.
	"kiosk":           true,
	"fake-vsync-rate": "15",
	// Each site has a new port, so a cache would be written and never read.
	"disk-cache-dir":   os.DevNull,
	"v8-cache-options": "none",
	// Work is not handed between threads and processes.
	"js-flags":        "--single-threaded",
	"enable-features": "NetworkServiceInProcess2",
	"disable-features": "Translate,BlinkGenPropertyTrees," + // chromedp's defaults
		"InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,WebUIReloadButton," +
		"SpareRendererForSitePerProcess,BackForwardCache,RenderDocument,ScriptStreaming,BackgroundResourceFetch," +
		"OptimizationHints,AutofillServerCommunication,MediaRouter,PaintHolding,LensOverlay,SubresourceFilter",
}

func (b *browser) start(t *testing.T, program string) {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	for name, value := range economies {
		options = append(options, chromedp.Flag(name, value))
	}
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	b.tab, _ = chromedp.NewContext(allocator)
	b.stop = release
	p := tab{t, b.tab}
	p.do() // starts the browser
	// No test reads these events, and a page causes hundreds.
	p.call("Network.disable", map[string]any{})
	p.call("CSS.disable", map[string]any{})
}

func (b *browser) close() {
	if b.tab != nil {
		_ = chromedp.Cancel(b.tab) // stop kills the browser if this fails
		b.stop()
		*b = browser{}
	}
}

// takeBrowser returns a browser with an empty tab. A test may take only one.
func takeBrowser(t *testing.T) *browser {
	t.Helper()
	program := brokertest.Program(t, "chromium")
	b := <-idleBrowsers
	t.Cleanup(func() {
		if t.Failed() { // the tab may hang
			b.close()
		}
		idleBrowsers <- b
	})
	if b.tab == nil {
		b.start(t, program)
	}
	return b
}

// site is a broker on a new file, with its HTTP port.
type site struct {
	*broker.Broker
	path, url string
	options   web.Options
}

func newSite(t *testing.T, options web.Options) *site {
	t.Helper()
	s := &site{path: brokertest.Path(t), url: "http://127.0.0.1:0", options: options}
	s.start(t)
	return s
}

// start opens the file, and listens on the same address as before a restart.
func (s *site) start(t *testing.T) {
	t.Helper()
	b := brokertest.OpenAt(t, s.path, broker.Options{})
	listener, err := net.Listen("tcp", strings.TrimPrefix(s.url, "http://"))
	brokertest.Must(t, err)
	served := make(chan error, 1)
	go func() { served <- web.Serve(b, listener, s.options) }()
	t.Cleanup(func() {
		_ = b.Close() // OpenAt reports it
		brokertest.Must(t, <-served)
	})
	s.Broker, s.url = b, "http://"+listener.Addr().String()
}

// tab is a browser tab. A script error or a breach of the content security policy fails its test.
type tab struct {
	*testing.T
	ctx context.Context //nolint:containedctx // It is the tab.
}

func newTab(t *testing.T, url string, expectedErrors ...string) tab {
	t.Helper()
	if testing.Short() {
		t.Skip("a test in the browser takes seconds")
	}
	ctx, cancel := context.WithTimeout(takeBrowser(t).tab, 4*time.Minute)
	logged := chromedp.Console(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for m, err := range logged {
			if err != nil {
				return
			}
			expected := slices.ContainsFunc(expectedErrors, func(part string) bool { return strings.Contains(m.Text, part) })
			expected = expected || strings.HasSuffix(m.URL, "/healthz") // the console asks there why it is disconnected
			if (m.Type == chromedp.ConsoleException || m.Type == "error") && !expected {
				t.Errorf("the page logged: %s (%s:%d)", m.Text, m.URL, m.Line+1)
			}
		}
	})
	p := tab{t, ctx}
	t.Cleanup(func() {
		defer watcher.Wait()
		defer cancel()
		if !t.Failed() {
			p.eval(`sessionStorage.clear(); localStorage.clear(); setTimeout(() => location.replace("about:blank"))`)
			p.until(`location.href === "about:blank"`)
		}
	})
	p.do(chromedp.EmulateViewport(1280, 760), chromedp.Navigate(url))
	return p
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	brokertest.Must(p, chromedp.Do(p.ctx, steps...))
}

// call runs a method of the DevTools protocol for which chromedp has no action.
func (p tab) call(method string, params map[string]any) {
	p.Helper()
	brokertest.Must(p, chromedp.FromContext(p.ctx).Target.Call(p.ctx, method, params, nil))
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// eval returns what a script's promise gives, as text.
func (p tab) eval(script string) string {
	p.Helper()
	text, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("(async () => {"+script+"})().then(String)", chromedp.EvalAwaitPromise))
	brokertest.Must(p, err)
	return text
}

// until waits for an expression to be true, even across a reload.
func (p tab) until(expression string) {
	p.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		held, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if held {
			return
		} else if time.Now().After(deadline) {
			p.Fatalf("never true: %s (%v). The page says:\n%.3000s", expression, err, p.eval("return document.body.innerText"))
		}
		time.Sleep(pause)
	}
}

func (p tab) sees(texts ...string) {
	p.Helper()
	for _, text := range texts {
		p.until("document.body.innerText.includes(" + quote(text) + ")")
	}
}

func (p tab) losesSightOf(text string) {
	p.Helper()
	p.until("!document.body.innerText.includes(" + quote(text) + ")")
}

// lists waits until the elements that a selector finds have these texts, in order.
func (p tab) lists(selector string, texts ...string) {
	p.Helper()
	p.until(fmt.Sprintf("[...document.querySelectorAll(%s)].map((e) => e.textContent).join('|') === %s", quote(selector), quote(strings.Join(texts, "|"))))
}

// visit goes to an address within the console.
func (p tab) visit(fragment string) {
	p.Helper()
	p.eval("location.hash = " + quote(fragment) + "; await new Promise((done) => addEventListener('hashchange', done))")
}

const topmost = "(document.querySelector('dialog[open]') ?? document)"

// click clicks the first link or button that starts with the given text.
func (p tab) click(text string) {
	p.Helper()
	p.clickOn("[..." + topmost + ".querySelectorAll('a, button')].find((e) => e.textContent.startsWith(" + quote(text) + "))")
}

// clickOn clicks an element with the mouse. The page may move the element just before the click. A click that then hits
// something else is cancelled, and made again.
func (p tab) clickOn(element string) {
	p.Helper()
	for missed := true; missed; {
		x, y := p.place(element, 0.5, `window.aim = new AbortController();
			if (e.contains(document.elementFromPoint(x, y))) addEventListener("click", (click) => {
				aim.missed = !(`+element+`)?.contains(click.target);
				if (aim.missed) { click.preventDefault(); click.stopImmediatePropagation(); }
			}, { capture: true, once: true, signal: aim.signal });`)
		p.do(chromedp.MouseClickXY(x, y))
		// This fails if the click has left the page.
		missed, _ = chromedp.Run(p.ctx, chromedp.Evaluate[bool]("window.aim?.abort(), Boolean(window.aim?.missed)"))
	}
}

// place returns the point at a fraction of an element's width. The scripts run at the same moment, and see e, x and y.
func (p tab) place(element string, across float64, scripts ...string) (x, y float64) {
	p.Helper()
	p.until(`!document.querySelector(".loading") && (` + element + ").getClientRects().length") // the element could move while the page loads
	_, err := fmt.Sscan(p.eval(fmt.Sprintf(`const e = %s; e.scrollIntoView({ block: "nearest" }); const box = e.getClientRects()[0];
		const x = box.x + box.width * %g, y = box.y + box.height / 2; %s return x + " " + y`, element, across, strings.Join(scripts, ""))), &x, &y)
	brokertest.Must(p, err)
	return x, y
}

// fill replaces the text of a field by typing.
func (p tab) fill(name, text string) {
	p.Helper()
	field := topmost + ".querySelector(" + quote("[name="+name+"]") + ")"
	p.until(field)
	kind := p.eval("const e = " + field + "; e.focus(); e.select?.(); return e.type")
	// A key takes three round trips through the browser, so the middle of a long line is pasted.
	keys := []rune(text)
	if len(keys) > 6 && slices.Contains([]string{"text", "search", "password", "textarea"}, kind) {
		if middle := string(keys[1 : len(keys)-2]); !strings.ContainsFunc(middle, unicode.IsControl) {
			p.do(chromedp.KeyEvent(string(keys[0])))
			p.call("Input.insertText", map[string]any{"text": middle})
			keys = keys[len(keys)-2:]
		}
	}
	p.do(chromedp.KeyEvent(string(keys)))
}

func (p tab) logIn(user, password string) {
	p.Helper()
	p.fill("user", user)
	p.fill("password", password+"\r")
}

// broker runs a script in which c is a separate client of the broker.
func (p tab) broker(script string) string {
	p.Helper()
	return p.eval(`const c = await (await import("/coney.js")).connect(); try {` + script + `} finally { c.close() }`)
}

func (p tab) equal(got, want string) {
	p.Helper()
	if got != want {
		p.Fatalf("got %q, want %q", got, want)
	}
}
