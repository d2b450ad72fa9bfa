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

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/web"
)

// One browser serves all the tests, since starting it takes longer than most of them.
var browser struct {
	once sync.Once
	tab  func() (context.Context, context.CancelFunc)
	stop func()
	err  error
}

func TestMain(m *testing.M) {
	m.Run()
	if browser.stop != nil {
		browser.stop()
	}
}

func startBrowser(program string) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	first, _ := chromedp.NewContext(allocator)
	browser.tab = func() (context.Context, context.CancelFunc) { return chromedp.NewContext(first) }
	browser.stop = func() {
		_ = chromedp.Cancel(first) // release kills the browser if this fails
		release()
	}
	browser.err = chromedp.Do(first)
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
	program := brokertest.Program(t, "chromium")
	browser.once.Do(func() { startBrowser(program) })
	brokertest.Must(t, browser.err)
	ctx, closeTab := browser.tab()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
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
	t.Cleanup(func() {
		closeTab()
		cancel()
		watcher.Wait()
	})
	p := tab{t, ctx}
	p.do(chromedp.Navigate(url))
	return p
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	brokertest.Must(p, chromedp.Do(p.ctx, steps...))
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
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		held, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if held {
			return
		} else if time.Now().After(deadline) {
			p.Fatalf("never true: %s (%v). The page says:\n%.3000s", expression, err, p.eval("return document.body.innerText"))
		}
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

func (p tab) clickOn(element string) {
	p.Helper()
	p.do(chromedp.MouseClickXY(p.place(element, 0.5)))
}

// place returns the point at a fraction of an element's width.
func (p tab) place(element string, across float64) (x, y float64) {
	p.Helper()
	p.until(`!document.querySelector(".loading") && (` + element + ")") // the element could move while the page loads
	_, err := fmt.Sscan(p.eval(fmt.Sprintf(`const e = %s; e.scrollIntoView({ block: "nearest" }); const box = e.getClientRects()[0];
		return (box.x + box.width * %g) + " " + (box.y + box.height / 2)`, element, across)), &x, &y)
	brokertest.Must(p, err)
	return x, y
}

// fill replaces the text of a field by typing.
func (p tab) fill(name, text string) {
	p.Helper()
	field := topmost + ".querySelector(" + quote("[name="+name+"]") + ")"
	p.until(field)
	p.eval("const e = " + field + "; e.focus(); e.select?.()")
	p.do(chromedp.KeyEvent(text))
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
