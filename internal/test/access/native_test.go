package access

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"nhooyr.io/websocket"

	"github.com/coney/coney/internal/server/native"
)

var verbs = operations(map[need]string{
	nothing: `HELLO; HELP; PING; QUIT; AUTH a`,
	login:   `WHOAMI; VHOSTS; CONNECTIONS; PERMISSIONS; TOPIC-PERMISSIONS; TOKENS; BEGIN; COMMIT; ROLLBACK; START 1; ACK 1; NACK 1; REJECT 1; EXTEND 1 by=1s; CANCEL c1`,
	entry:   `VHOST /; QUEUES; STREAMS; LISTS; EXCHANGES; BINDINGS; CONSUMERS; TRACE mine; SCHEDULES; REPLIES; SUPER-STREAMS; DEVICES`,
	reading: `SHOW-QUEUE vault-q; SHOW-STREAM vault-s; SHOW-EXCHANGE vault-x; TRAFFIC vault-q; BROWSE vault-q; BROWSE vault-s; BROWSE vault-l
		BROWSE vault-s text=x reverse=true; BROWSE vault-q key=#; PLOT vault-s field=$; TIMELINE vault-s origin-time=true
		SHOW-LIST vault-l; TIMELINE vault-s; SEGMENTS vault-s; TRACE k exchange=vault-x
		RETAINED; RETAINED filter=vault/#; DELAYED vault-q; OFFSETS vault-s; GROUPS vault-s; PENDING vault-s g; GAPS vault-s; ORIGINS vault-s; LATEST vault-s; SUBSCRIBE vault-x
		GET vault-q; CONSUME vault-q; CONSUME vault-s from=first; CONSUME vault-s group=g; CLAIM vault-s g c; REDRIVE vault-q
		GROUP vault-s new; OFFSET vault-s new; DELETE-GROUP vault-s g; DELETE-OFFSET vault-s c; CANCEL-DELAYED vault-q 1; PURGE vault-q
		JOB vault-q k; CANCEL-JOB vault-q k; PARTITIONS vault-super; GROUP-CONSUMERS vault-s g; SHOW-SUPER-STREAM vault-super
		DEVICES source=vault-s; GAPS vault-s origin=vault-device; UNACKED vault-q; DEAD-LETTER-SOURCES vault-q; DEAD-LETTER-SOURCES vault-x of-exchange=true`,
	more: `PUBLISH vault-q :x; PUBLISH vault-s :x; PUBLISH k exchange=vault-x :x; PUBLISH k exchange=amq.topic :x; PUT vault-s :x; PUSH vault-l :x
		QUEUE vault-new; STREAM vault-log; MKSTREAM vault-key; EXCHANGE vault-y; BIND vault-x mine; BIND amq.topic vault-q; UNBIND vault-x vault-q key=k
		QUEUE mine-2 dead-letter-exchange=vault-x; QUEUE mine-3 dead-letter-key=vault-q; EXCHANGE mine-x alternate=vault-x; STREAM mine-all record=true
		STREAM vault-wide partitions=2; STREAM vault-keyed binding-key=k; STREAM vault-super partitions=2; PUBLISH vault-super key=k :x; DELETE-STREAM vault-super
		UPDATE-QUEUE vault-q max-length=0; UPDATE-STREAM vault-s max-length=1; UPDATE-QUEUE mine dead-letter-key=vault-q; UPDATE-STREAM mine-4 record=true replace=true
		SCHEDULE vault-nightly @daily mine :x; SCHEDULE mine-nightly @daily vault-q :x; SCHEDULE mine-nightly @daily k exchange=vault-x :x; DELETE-SCHEDULE vault-nightly
		POLICIES; POLICY p . max-length=0; DELETE-POLICY vault-p; DEFINITIONS; IMPORT-DEFINITIONS :{"queues":[]}
		STATUS; QUERY :SELECT * FROM queue_messages; THAW; CLOSE-CONNECTION 999; CLOSE-CONSUMER 999; CREATE-VHOST new; UPDATE-VHOST other description=d; DELETE-VHOST other
		SESSIONS; SHOW-SESSION vault-device; SUBSCRIPTIONS vault-device; DELETE-SESSION vault-device; DELETE-RETAINED vault/#
		SNAPSHOT a; SNAPSHOT-PART a; DELETE-SNAPSHOT a; PUSH vault-new create=true :x
		SHOW-VHOST other; SHOW-SCHEDULE vault-nightly; DELETE-RETAINED vault/# dry-run=true; DECLARED vault-q; DECLARED vault-s
		CLUSTER; ADD-NODE name address; REMOVE-NODE name; TRANSFER-LEADER name
		FORWARDS; FORWARD vault-q coney://127.0.0.1:1; DELETE-FORWARD vault-s
		USERS; USER new admin=true; PASSWORD vault-user no-password=true; ROLE limited admin=true; GRANT limited read=.*; TOKEN admin
		TOPIC-PERMISSION limited mine read=.*; DELETE-TOPIC-PERMISSION vault-user vault-x
		TIE limited gw-1; UNTIE limited; DELETE-ORIGIN vault-s vault-device; DELETE-LATEST vault-s key=#; TRIM vault-s max-length=0
		REVOKE vault-user; DELETE-TOKEN vault-user t; DELETE-USER vault-user
		PURGE-STREAM vault-s; DELETE-QUEUE vault-q; DELETE-STREAM vault-s; DELETE-LIST vault-l; DELETE-EXCHANGE vault-x`,
})

func TestEveryVerbHasARow(t *testing.T) {
	var names []string
	for _, v := range native.Verbs() {
		if v.Name != "YIELD" && v.Name != "LINK" { // YIELD is only for the local socket, and LINK only for lines; see below
			names = append(names, v.Name)
		}
	}
	covers(t, verbs, names)
	s := newSite(t)
	if got := s.talk(s.line, "AUTH admin "+s.tokens["admin"]+"\nYIELD\nQUIT"); !strings.Contains(got, "ERR denied") {
		t.Errorf("YIELD gave %s", got)
	}
}

func TestALinkNeedsTheRightToWriteOrToRead(t *testing.T) {
	s := newSite(t)
	for text, needed := range map[string]need{
		"LINK vault-s origin=gw-1": more, "LINK vault-x route=true origin=gw-1": more, "LINK vault-s pull=true": reading, "LINK vault-q pull=true": reading,
	} {
		for actor, has := range actors {
			first := "AUTH " + actor + " " + s.tokens[actor]
			if actor == "unauthenticated" {
				first = "PING"
			}
			c := s.dial(s.line)
			_, err := io.WriteString(c, first+"\n"+text+"\n")
			s.must(err)
			var reply string
			for range 2 {
				reply, err = c.in.ReadString('\n')
				s.must(err)
			}
			if want := map[bool]string{true: "OK", false: "ERR denied"}[has >= needed]; !strings.HasPrefix(reply, want) {
				t.Errorf("%s: %s gave %s", actor, text, reply)
			}
			s.must(c.Close())
		}
	}
}

func TestLines(t *testing.T) {
	tryAll(t, verbs, func(s *site, actor, text string) (string, bool) {
		if actor != "unauthenticated" {
			text = "AUTH " + actor + " " + s.tokens[actor] + "\n" + text
		}
		answer := s.talk(s.line, text+"\nQUIT")
		return answer, strings.Contains(answer, "ERR denied")
	})
}

// asJSON converts a line of the table to the JSON framing.
func asJSON(text string) []byte {
	head, body, hasBody := strings.Cut(text, " :")
	words := strings.Fields(head)
	object := map[string]string{"op": words[0], "ref": "asked"}
	for i, word := range words[1:] {
		if name, value, isOption := strings.Cut(word, "="); isOption {
			object[name] = value
		} else {
			object[native.Lookup(words[0]).Args[i]] = word
		}
	}
	if hasBody {
		object["body"] = body
	}
	encoded, _ := json.Marshal(object)
	return encoded
}

func TestWebSocket(t *testing.T) {
	tryAll(t, verbs, func(s *site, actor, text string) (string, bool) {
		options := &websocket.DialOptions{HTTPHeader: http.Header{}}
		if actor != "unauthenticated" {
			options.HTTPHeader.Set("Authorization", "Bearer "+s.tokens[actor])
		}
		conn, _, err := websocket.Dial(s.Context(), "ws://"+s.http+"/ws", options) //nolint:bodyclose // The library owns the body.
		s.must(err)
		defer conn.CloseNow() //nolint:errcheck // The answer is in.
		conn.SetReadLimit(-1)
		s.must(conn.Write(s.Context(), websocket.MessageText, asJSON(text)))
		_, answer, err := conn.Read(s.Context())
		s.must(err)
		return string(answer), strings.Contains(string(answer), `"code":"denied"`)
	})
}
