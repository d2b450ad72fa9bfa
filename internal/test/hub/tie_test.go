package hub

import (
	"net"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/resp"
)

func TestATiedUserWritesOnlyAsItsOrigin(t *testing.T) {
	h := newHub(t)
	one, two := h.connectDevice("gw-1"), h.connectDevice("gw-2")
	two.expect(puts("gw-2", "b@e", 0, 1), "OK")
	one.expect(puts("gw-2", "b@e", 2, 2), "ERR denied", `tied to the origin "gw-1"`)
	one.expect("PUT amq.topic route=true origin=gw-2 origin-stream=b@e origin-offset=0 origin-time=1 :x", "ERR denied")
	one.expect(puts("gw-2", "b@e", 1, 1), "duplicate=true")
	one.expect("PUT temps key=unnamed origin-stream=a@e origin-offset=0 origin-time=1 :x", "OK offset=2")
	h.expectLatest(broker.LatestOptions{}, "gw-2/t=1 gw-1/unnamed=x")

	h.local.expect("PASSWORD gw-1 no-password=true\nROLE gw-1 tag=monitoring", "OK")
	one.expect("WHOAMI", "origin=gw-1")
	one.expect("UNTIE gw-1", "ERR denied")
	h.local.expect("TIE gw-1 gw-9", "OK")
	h.expectOrigins("temps", "gw-1 gone offset=0 lag=- gaps=0; gw-2 connected offset=1 lag=- gaps=0")
	h.local.expect("UNTIE gw-2", "OK")
	two.expect(puts("any", "c@e", 0, 0), "OK")
	h.restarted().local.expect("USERS", "name=gw-1", "origin=gw-9", "name=gw-2")
}

func TestATiedUserCannotTakeAnothersOffsetsOrHideItsGaps(t *testing.T) {
	h := newHub(t)
	one, two := h.connectDevice("gw-1"), h.connectDevice("gw-2")
	two.expect(puts("gw-2", "b@e", 0, 1), "OK")
	for _, stream := range []string{"b", "b@e", "~b@e", "b@other", "~b@e?eu.#"} {
		one.expect(lines(8, func(i int) string { return put("gw-1", stream, 2+i, 9000, "false") }), "OK offset")
		one.expect(put("gw-1", stream, 2, 9000, "false"), "duplicate=true")
	}
	two.expect(puts("gw-2", "b@e", 5, 6), "OK offset", "OK offset")
	h.local.expect("GAPS temps", "origin=gw-2 first=2 last=4")
	h.expectLatest(broker.LatestOptions{Origin: "gw-2"}, "gw-2/t=6")
	// Nor can the entries do harm in a further hub.
	h.expectRows(h.path, `SELECT DISTINCT origin FROM entry WHERE origin_stream GLOB '*b@e'`, "gw-2")
}

func TestTiedDevicesMayStartFromCopiesOfOneFile(t *testing.T) {
	h := newHub(t)
	one, two := h.connectDevice("gw-1"), h.connectDevice("gw-2")
	one.expect(puts("gw-1", "s@image", 0, 2)+"\n"+puts("gw-1", "s@boot1", 3, 9), "OK")
	two.expect(puts("gw-2", "s@image", 0, 2), "duplicate", "duplicate", "duplicate")
	two.expect(puts("gw-2", "s@boot2", 3, 4)+"\n"+puts("gw-2", "s@boot2", 7, 7), "OK offset", "OK offset", "OK offset")
	h.expectOrigins("temps", "gw-1 connected offset=9 lag=- gaps=0; gw-2 connected offset=7 lag=- gaps=1")

	h = h.restarted()
	h.local.expect(puts("gw-2", "s@boot2", 4, 7), "duplicate", "OK offset", "OK offset", "duplicate") // a merge of its card
	h.expectOrigins("temps", "gw-1 gone offset=9 lag=- gaps=0; gw-2 gone offset=7 lag=- gaps=0")
}

func TestARenamedDeviceGoesOnWithoutRepeatsOrGaps(t *testing.T) {
	h := newHub(t)
	h.connectDevice("before").expect(puts("before", "s@e", 0, 4), "OK")
	renamed := h.connectDevice("after")
	renamed.expect(puts("after", "s@e", 4, 6), "duplicate", "OK offset=5", "OK offset=6")
	h = h.restarted()
	h.local.expect(puts("after", "s@e", 4, 6), "duplicate", "duplicate", "duplicate")
	h.expectOrigins("temps", "after gone offset=6 lag=- gaps=0; before gone offset=4 lag=- gaps=0")
}

func TestWhatATiedUserPublishesCarriesItsOrigin(t *testing.T) {
	h := newHub(t)
	token, ctx := h.addDevice("gw-1"), t.Context()
	h.local.expect("BIND amq.topic temps key=#", "OK")
	h.connect().expect("AUTH - "+token+"\nPUBLISH line exchange=amq.topic :1\nPUT temps key=put :2", "OK")

	conn, err := amqp091.Dial("amqp://gw-1:" + token + "@" + brokertest.Serve(t, func(l net.Listener) error { return amqp.Serve(h.Broker, l, amqp.Options{}) }))
	h.must(err)
	defer conn.Close()
	channel, err := conn.Channel()
	h.must(err)
	h.must(channel.Tx())
	h.must(channel.PublishWithContext(ctx, "amq.topic", "amqp", false, false, amqp091.Publishing{Body: []byte("3")}))
	h.must(channel.TxCommit())

	address := brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(h.Broker, l, resp.Options{}) })
	client := redis.NewClient(&redis.Options{Addr: address, Username: "gw-1", Password: token})
	defer client.Close() //nolint:errcheck // Every reply is in.
	h.must(client.XAdd(ctx, &redis.XAddArgs{Stream: "temps", Values: []string{"body", "4"}}).Err())

	h.expectLatest(broker.LatestOptions{}, "gw-1/amqp=3 gw-1/line=1 gw-1/put=2 gw-1/temps=4")
	h.expectOrigins("temps", "gw-1 connected offset=- lag=- gaps=0")
	h.must(conn.Close())
	h.must(client.Close())
	h.restarted().local.expect("BROWSE temps from=3", "origin=gw-1 origin-offset=3")
}

func TestATiedUserCannotRemoveOtherDevicesEntries(t *testing.T) {
	h := newHub(t)
	h.connectDevice("gw-2").expect(puts("gw-2", "b@e", 0, 1), "OK")
	h.local.expect("USER gw-1 password=hush origin=gw-1\nGRANT gw-1 write=^temps$", "OK")
	one := h.connect()
	one.expect("AUTH gw-1 hush", "OK")
	one.expect("PURGE-STREAM temps", "ERR denied", "may only append")
	one.expect("TRIM temps max-length=0", "ERR denied", "may only append")

	address := brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(h.Broker, l, resp.Options{}) })
	client := redis.NewClient(&redis.Options{Addr: address, Username: "gw-1", Password: "hush"})
	t.Cleanup(func() { h.must(client.Close()) })
	for _, command := range [][]any{
		{"XTRIM", "temps", "MAXLEN", 0}, {"XDEL", "temps", "1-1"}, {"XSETID", "temps", "99999999999999-0"}, {"DEL", "temps"},
		{"XADD", "temps", "MAXLEN", 0, "*", "a", "b"}, {"XADD", "temps", "99999999999999-0", "a", "b"},
	} {
		if err := client.Do(t.Context(), command...).Err(); err == nil || !strings.HasPrefix(err.Error(), "NOPERM") {
			t.Errorf("%v: %v", command, err)
		}
	}
	h.must(client.Do(t.Context(), "XADD", "temps", "*", "a", "b").Err())
	h.local.expect("SHOW-STREAM temps", " length=3 ")
	h.local.expect("GRANT gw-1 write=^temps$ configure=^temps$", "OK")
	one.expect("PURGE-STREAM temps", "OK count=3")
}
