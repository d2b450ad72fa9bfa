package console_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestTheConsoleOutlivesTheVhostThatItIsIn(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.visit("/vhosts")
	p.click("New vhost")
	p.savesWith("name", "shop", "description", "The shop", "tag", "a, b\nc", "default-queue-type", "quorum")
	p.click("New vhost")
	p.submitsWith("name", "shop")
	p.sees("exists already")
	p.click("Cancel")
	p.clicksInRow("Edit shop")
	p.equal(p.membersOf("vhosts", "tag"), `[{},{"tag":["a, b","c"]}]`)
	p.savesWith("tag", "")
	p.equal(p.membersOf("vhosts", "description tag default-queue-type"), `[{},{"description":"The shop","default-queue-type":"quorum"}]`)

	p.broker(`await c.call("vhost", { name: "shop" }); await c.queue("jobs"); await c.publish("jobs", "x"); await c.publish("jobs", "y", { delay: "1h" })`)
	p.visit("/vhosts?vhost=shop")
	p.until(`document.querySelector("[aria-label=Vhost]")?.value === "shop"`)
	p.clicksInRow("Delete shop")
	p.sees("It holds 1 queue and 2 messages")
	p.submitsWith("confirmation", "sho")
	p.sees("not the vhost’s name")
	p.savesWith("confirmation", "shop")
	p.lists("tbody td:first-child", "/")
	p.equal(p.membersOf("vhosts", "name"), `[{"name":"/"}]`)
	p.click("Queues")
	p.sees("No queues")
}

// choosesFile gives the open dialog a file with this content.
func (p tab) choosesFile(content []byte) {
	p.Helper()
	path := filepath.Join(p.TempDir(), "chosen.json")
	brokertest.Must(p, os.WriteFile(path, content, 0o600))
	p.do(chromedp.SetUploadFiles("dialog[open] [type=file]", []string{path}))
}

func TestDefinitionsAreCheckedBeforeTheyAreImported(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.visit("/vhosts")
	p.click("Import")
	p.choosesFile([]byte("{\n\"queues\": ["))
	p.submitsWith()
	p.sees("This is not JSON: line 2")

	// Windows PowerShell saves a file as UTF-16, with a byte order mark.
	const definitions = "\ufeff" + `{"queues": [{"name": "größe", "durable": true, "arguments": {"x-max-length": 9007199254740993}}],
		"parameters": [{"component": "shovel", "name": "old", "vhost": "/", "value": {}}]}`
	file, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(definitions)))
	brokertest.Must(t, err)
	p.choosesFile(file)
	p.submitsWith()
	p.sees("It has 1 queue or stream. Nothing has been changed yet.", "The import skips 1 thing", "shovel")
	p.equal(p.membersOf("queues", "name"), "[]")
	p.savesWith()
	p.equal(p.membersOf("queues", "name"), `[{"name":"größe"}]`)

	name, exported := p.downloads("Export")
	if name != "definitions.json" || !strings.Contains(string(exported), `"x-max-length": 9007199254740993`) {
		t.Errorf("the export %s has %s", name, exported)
	}
}

func TestAnActionDoesNotFollowTheUserToAnotherVhost(t *testing.T) {
	t.Parallel()
	_, p := newConsole(t)
	p.broker(`await c.queue("jobs"); await c.call("create-vhost", { name: "shop" }); await c.call("vhost", { name: "shop" }); await c.queue("jobs")`)
	// The next command with this verb gets no reply, as on a slow link.
	hold := func(verb string) {
		p.eval(`const { send } = WebSocket.prototype; window.held = false;
			WebSocket.prototype.send = function (text) { if (held || !text.includes(` + quote(`"op":"`+verb+`"`) + `)) send.call(this, text); else held = true }`)
	}
	p.visit("/queues")
	p.click("New queue")
	hold("show-queue")
	p.fill("name", "new\r")
	p.until("held")
	p.visit("/queues?vhost=shop")
	p.sees("may or may not have been done", "1–1 of 1")
	p.equal(p.broker(`return (await c.call("status")).queues`), "2")
}
