package access

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/streamtest"
)

type (
	fields = streamtest.Fields
	// streamCall returns what the broker has told the client.
	streamCall func(*streamtest.Conn) (string, error)
)

func request(key streamtest.Key, f fields) streamCall {
	return func(c *streamtest.Conn) (string, error) {
		response, err := c.Call(key, f)
		if response == nil {
			return "", err
		}
		return string(response.Rest), err
	}
}

func subscribe(stream string, properties ...string) streamCall {
	return func(c *streamtest.Conn) (string, error) {
		if err := c.Subscribe(0, stream, streamtest.FromFirst, 1, properties...); err != nil {
			return "", err
		}
		next, err := c.Next()
		if err != nil {
			return "", err
		}
		return string(next.Rest), nil
	}
}

func createSuperStream(name, partition string) streamCall {
	return request(streamtest.CreateSuperStream, fields{}.Text(name).Texts(partition).Texts("k").Properties())
}

var streamCommands = []struct {
	operation
	call streamCall
}{
	{operation{entry, "open"}, request(streamtest.CommandVersions, fields{}.Uint32(0))},
	{operation{entry, "credit, unsubscribe and delete a publisher"}, func(c *streamtest.Conn) (string, error) {
		_, unsubscribeErr := c.Call(streamtest.Unsubscribe, fields{0})
		_, deleteErr := c.Call(streamtest.DeletePublisher, fields{0})
		return "", errors.Join(unsubscribeErr, deleteErr, c.Credit(0, 1))
	}},
	{operation{reading, "metadata vault"}, func(c *streamtest.Conn) (string, error) {
		f, err := c.Call(streamtest.Metadata, fields{}.Texts("vault-s"))
		if err != nil {
			return "", err
		}
		_, _, _, _, _, _ = f.Uint32(), f.Uint16(), f.Text(), f.Uint32(), f.Uint32(), f.Text() // the node, and the stream's name
		return "", streamtest.Code(f.Uint16())
	}},
	{operation{reading, "stats vault"}, request(streamtest.StreamStats, fields{}.Text("vault-s"))},
	{operation{reading, "query a sequence vault"}, request(streamtest.QuerySequence, fields{}.Text("p").Text("vault-s"))},
	{operation{reading, "query an offset vault"}, request(streamtest.QueryOffset, fields{}.Text("c").Text("vault-s"))},
	{operation{reading, "store an offset vault"}, func(c *streamtest.Conn) (string, error) { return "", c.StoreOffset("new", "vault-s", 0) }},
	{operation{reading, "subscribe vault"}, subscribe("vault-s")},
	{operation{reading, "subscribe as a single active consumer vault"}, subscribe("vault-s", "single-active-consumer", "true", "name", "n")},
	{operation{reading, "partitions"}, request(streamtest.Partitions, fields{}.Text("vault-super"))},
	{operation{reading, "route"}, request(streamtest.Route, fields{}.Text("0").Text("vault-super"))},
	{operation{more, "publish vault"}, func(c *streamtest.Conn) (string, error) {
		refusal := c.DeclarePublisher(0, "p", "vault-s")
		sendErr := c.Publish(0, 1, streamtest.Data("x")) // a client may ignore the refusal
		_, err := c.Confirmed()
		return "", errors.Join(refusal, sendErr, err)
	}},
	{operation{more, "create vault"}, request(streamtest.Create, fields{}.Text("vault-new").Properties())},
	{operation{more, "create what exists vault"}, request(streamtest.Create, fields{}.Text("vault-s").Properties())},
	{operation{more, "create a super stream vault"}, createSuperStream("vault-wide", "mine-0")},
	{operation{more, "create a partition vault"}, createSuperStream("mine-wide", "vault-0")},
	{operation{more, "delete a super stream vault"}, request(streamtest.DeleteSuperStream, fields{}.Text("vault-super"))},
	{operation{more, "delete vault"}, request(streamtest.Delete, fields{}.Text("vault-s"))},
}

func (s *site) dialStream(user string) *streamtest.Conn {
	s.Helper()
	c := streamtest.NewConn(s.dial(s.rabbitStream).Conn)
	s.must(c.Handshake(user, s.tokens[user], "/"))
	return c
}

func TestTheStreamProtocol(t *testing.T) {
	var all []operation
	calls := map[string]streamCall{}
	for _, command := range streamCommands {
		all, calls[command.text] = append(all, command.operation), command.call
	}
	tryAll(t, all, func(s *site, actor, text string) (string, bool) {
		c := streamtest.NewConn(s.dial(s.rabbitStream).Conn)
		defer c.Close()
		if actor != "unauthenticated" { // that client sends its command without a login
			if err := c.Handshake(actor, s.tokens[actor], "/"); err != nil {
				return err.Error(), errors.Is(err, streamtest.VhostRefused)
			}
		}
		answer, err := calls[text](c)
		if code, isCode := errors.AsType[streamtest.Code](err); err != nil && !isCode {
			s.Errorf("%s: %v", text, err)
		} else if code == streamtest.PreconditionFailed || code == streamtest.NoSuchStream {
			s.Errorf("%s was not tried on anything: %v", text, err)
		}
		return fmt.Sprint(answer, err), errors.Is(err, streamtest.AccessRefused)
	})
}

func TestAStreamClientCannotBeGuestOrChangeItsUser(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	if _, err := streamtest.Dial(s.rabbitStream); !errors.Is(err, streamtest.AuthenticationFailed) {
		t.Errorf("guest got %v", err)
	}
	c := s.dialStream("limited")
	if _, err := c.Call(streamtest.SASLAuthenticate, fields{}.Text("PLAIN").Bytes([]byte("\x00admin\x00"+s.tokens["admin"]))); !errors.Is(err, streamtest.UserCannotChange) {
		t.Errorf("a second login got %v", err)
	}
	if err := c.Subscribe(0, "vault-s", streamtest.FromFirst, 1); err == nil {
		t.Error("the connection is still served")
	}
}

func TestLosingARightEndsStreamPublishersAndSubscriptions(t *testing.T) {
	t.Parallel()
	for name, takeAway := range waysToLoseRights {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			publisher, active, waiting := s.dialStream("vault-user"), s.dialStream("vault-user"), s.dialStream("reader")
			s.must(publisher.DeclarePublisher(0, "p", "vault-s"))
			s.must(active.Subscribe(0, "vault-s", streamtest.FromNext, 10))
			for _, c := range []*streamtest.Conn{active, waiting} {
				s.must(c.Subscribe(1, "vault-s", streamtest.FromNext, 10, "single-active-consumer", "true", "name", "n"))
			}
			_, err := active.Expect(streamtest.ConsumerUpdate)
			s.must(err)

			s.must(takeAway(s))
			s.talk(s.line, "AUTH admin "+s.tokens["admin"]+"\nPUBLISH vault-s :CLASSIFIED\nQUIT")
			for _, c := range []*streamtest.Conn{publisher, active} {
				if f, err := c.Next(); err == nil && f.Key != streamtest.MetadataUpdate || errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("a client got %+v, and neither a notice nor a hang-up: %v", f, err)
				}
			}
			_ = publisher.Publish(0, 1, streamtest.Data("late")) // the broker may have hung up
			if ids, err := publisher.Confirmed(); err == nil {
				t.Errorf("ids %v were confirmed", ids)
			}
			if _, err := active.Call(streamtest.StreamStats, fields{}.Text("vault-s")); err == nil || active.Skipped() > 0 {
				t.Errorf("the subscriber got %d more frames, and %v", active.Skipped(), err)
			}
			if _, err := waiting.Expect(streamtest.ConsumerUpdate); err != nil {
				t.Errorf("the turn did not pass to another user: %v", err)
			}
		})
	}
}

func TestATiedUserPublishesAsItsOriginOverTheStreamProtocol(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	admin := s.dial(s.line)
	admin.say("AUTH admin "+s.tokens["admin"]+"\nSTREAM mine-s\nTIE limited gw-1\nGRANT limited write=^mine", "OK", "OK", "OK", "OK")
	c := s.dialStream("limited")
	s.must(c.DeclarePublisher(0, "", "mine-s"))
	s.must(c.PublishSubBatch(0, 1, streamtest.SubBatch(false, streamtest.Data("a"), streamtest.Data("b"))))
	_, err := c.Confirmed()
	s.must(err)
	if got := s.talk(s.line, "AUTH admin "+s.tokens["admin"]+"\nBROWSE mine-s\nQUIT"); strings.Count(got, " origin=gw-1") != 2 {
		t.Errorf("the stream has %s", got)
	}
	admin.say("ORIGINS mine-s", "ITEM origin=gw-1 connected=true")
}

func TestAUserOfOnePartitionFindsItAndCannotUseTheOthers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.must(s.Grant(t.Context(), "limited", broker.Rights{Configure: "^vault-super(-0)?$", Write: "^vault-super(-0)?$", Read: "^vault-super(-0)?$"}))
	c, before := s.dial(s.line), s.contents()
	c.say("AUTH limited "+s.tokens["limited"]+"\nPARTITIONS vault-super", "OK", "ITEM key=0 name=vault-super-0", "OK count=1")
	// The key's hash chooses the second partition.
	c.say("PUBLISH vault-super key=hello :x\nDELETE-STREAM vault-super\nSTREAM vault-super partitions=2", "ERR denied", "ERR denied", "ERR denied")
	if after := s.contents(); after != before {
		t.Errorf("the file changed from\n%s\nto\n%s", before, after)
	}
}

func TestStreamListingsShowOnlyAUsersOwnClients(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c := s.dialStream("vault-user")
	s.must(c.DeclarePublisher(0, "vault-p", "vault-s"))
	s.must(c.Subscribe(0, "vault-s", streamtest.FromNext, 1))
	for _, path := range strings.Fields("connections connections/~ publishers publishers/~ publishers/~/vault-s consumers consumers/~") {
		for user, sees := range map[string]bool{"admin": true, "vault-user": true, "reader": false, "limited": false, "outsider": false} {
			status, answer := s.call("GET /api/stream/"+path, bearer(s.tokens[user]))
			if shown := status == http.StatusOK && strings.Contains(answer, "vault-user"); shown != sees {
				t.Errorf("%s: %s gave %d %.300s", user, path, status, answer)
			}
		}
	}
}
