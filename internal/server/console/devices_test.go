package console_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/line"
)

func TestSilentDevicesComeFirstAndCanBeRetired(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t, "WebSocket connection")
	p.broker(`await c.stream("temps", { latest: true }); await c.stream("other"); await c.call("begin");
		await c.call("put", { name: "other", body: "", origin: "card", "origin-stream": "c", "origin-offset": 0, "origin-time": 1 }); await c.call("commit")`)
	address := brokertest.Serve(t, func(l net.Listener) error { return line.Serve(s.Broker, l) })
	send := func(origin string, offset int) net.Conn {
		device, err := net.Dial("tcp", address)
		brokertest.Must(t, err)
		t.Cleanup(func() { _ = device.Close() })
		_, err = fmt.Fprintf(device, "PUT temps key=t origin=%s origin-stream=%[1]s origin-offset=%d origin-time=1 :from %[1]s\n", origin, offset)
		brokertest.Must(t, err)
		return device
	}
	send("a-fine", 0)
	send("b-torn", 45)
	gone, retired := send("y-gone", 0), send("z-retired", 0)
	const names, totals = "tbody td:first-child > .name", ".summary .value"
	p.visit("/devices")
	p.lists(names, "b-torn", "a-fine", "y-gone", "z-retired", "card")
	brokertest.Must(t, retired.Close())
	p.lists(names, "z-retired", "b-torn", "a-fine", "y-gone", "card")
	p.lists(totals, "4", "3", "1", "0", "1")
	p.sees("silent for", "never connected")

	p.clicksInRow("Gaps of b-torn")
	p.lists("dialog td", "0", "44", "45")
	p.click("Close")
	p.clicksInRow("Retire z-retired")
	p.savesWith()
	p.equal(p.broker(`return (await c.call("origins", { name: "temps" })).items.map((o) => o.origin)`), "a-fine,b-torn,y-gone")
	p.clicksInRow("Latest values of a-fine")
	p.lists(".messages .origin", "a-fine")
	p.visit("/devices")
	p.clicksInRow("Entries of a-fine")
	p.lists(".messages .origin", "a-fine")
	p.visit("/devices?source=other")
	p.lists(names, "card")

	brokertest.Must(t, gone.Close())
	p.do(chromedp.Navigate(s.view(t) + "/#/devices"))
	p.lists(names, "b-torn", "a-fine", "y-gone", "card")
	p.sees("last heard")
	p.equal(p.eval(`return /silent|retire/i.test(document.querySelector("main").innerText)`), "false")
}
