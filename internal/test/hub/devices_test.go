package hub

import (
	"fmt"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

func TestDevicesThatNeedAttentionComeFirst(t *testing.T) {
	inBubble(t, func(h *hub) {
		h.local.expect("QUEUE jobs\nSTREAM alarms\n"+put("card", "c@e", 0, 1, "x")+"\n"+put("torn-card", "t@e", 3, 1, "x"), "OK")
		h.link("jobs", false).SetLag(7)
		h.link("temps", false).SetLag(9)
		h.local.expect("DEVICES", "lag=9", "lag=7", "source=jobs kind=queue state=connected", "origin=torn-card", "origin=card",
			"OK count=4 origins=3 devices=1 connected=1 silent=0 lagging=1 with-gaps=1")

		wait(time.Minute) // the first user ends the links, which have not logged in
		h.connectDevice("fine").expect("PUBLISH alarms :x", "OK")
		for _, name := range []string{"long-gone", "just-gone"} {
			h.connectDevice(name).expect("PUBLISH temps :x\nQUIT", "OK")
			wait(time.Minute)
		}

		h.local.expect("DEVICES", "origin=gw-1", "origin=long-gone", "state=silent latest=true", "origin=just-gone", "origin=torn-card",
			"origin=fine", "origin=card", "state=never-connected", "OK count=7 origins=6 devices=4 connected=1 silent=3")
		h.local.expect("DEVICES match=GONE skip=1 count=5", "origin=just-gone", "OK count=1 total=2 origins=6")
		h.local.expect("DEVICES source=jobs", "origin=gw-1", "OK count=1 origins=1 devices=1")
		h.local.expect("DEVICES source=missing", "ERR not-found")

		h.local.expect("USER narrow\nGRANT narrow read=^alarms$", "OK")
		token, err := h.CreateToken(h.Context(), "narrow", broker.TokenOptions{})
		h.must(err)
		narrow := h.connect()
		narrow.expect("AUTH - "+token.Token+"\nDEVICES", "origin=fine", "OK count=1 origins=1")
		narrow.expect("DEVICES source=temps", "ERR denied")
	})
}

func TestDevicesAreListedOnceAcrossSlices(t *testing.T) {
	h := newHub(t)
	h.local.expect(lines(300, func(i int) string { return put(fmt.Sprint("gw-", i), fmt.Sprint(i, "@e"), 0, 1, "x") }), "OK")
	h.local.expect("STREAM z\nPUT z origin=last origin-stream=l origin-offset=0 origin-time=1 :x", "OK")
	h.local.expect("DEVICES sort=name skip=300", "origin=last", "OK count=1 total=301 origins=301")
}

func TestTheGapsOfOneOriginIncludeThoseOfItsExchange(t *testing.T) {
	inBubble(t, func(h *hub) {
		h.local.expect("BIND amq.topic temps key=#\n"+put("card", "c@e", 2, 1, "x"), "OK")
		h.send(h.link("amq.topic", true), core.Put{Name: "amq.topic", Route: true, Origin: &store.Origin{Name: "gw-1", Stream: "s@e", Offset: 4}}, "t")
		h.local.expect("GAPS temps origin=gw-1", "ITEM origin=gw-1 first=0 last=3\nOK count=1")
		h.local.expect("GAPS temps origin=card", "ITEM origin=card first=0 last=1\nOK count=1")
		h.local.expect("GAPS temps origin=nobody", "OK count=0")
	})
}

func TestAScheduledMessageIsShownOnlyToWhoMayReadItsTarget(t *testing.T) {
	h := newHub(t)
	h.local.expect("SCHEDULE nightly @daily temps :secret\nUSER writer\nGRANT writer configure=.* write=.*", "OK")
	token, err := h.CreateToken(h.Context(), "writer", broker.TokenOptions{})
	h.must(err)
	c := h.connect()
	c.expect("AUTH - "+token.Token+"\nSCHEDULES", "name=nightly")
	c.expect("SHOW-SCHEDULE nightly", "ERR denied")
}
