package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/server/conn"
)

// redisLink adds to a stream with XADD and to a list with RPUSH, and routes with PUBLISH.
type redisLink struct {
	socket   *watchedConn
	reader   *conn.Reader
	requests []byte
	lists    map[string]bool
	unrouted int64
}

func openRedis(socket *watchedConn, u *url.URL) (l *redisLink, err error) {
	l = &redisLink{socket: socket, reader: conn.NewReader(socket), lists: map[string]bool{}}
	if password, has := u.User.Password(); has && u.User.Username() != "" {
		_, err = l.call("AUTH", u.User.Username(), password)
	} else if u.User != nil {
		_, err = l.call("AUTH", cmp.Or(password, u.User.Username()))
	}
	if database := strings.TrimPrefix(u.Path, "/"); err == nil && database != "" {
		_, err = l.call("SELECT", database)
	}
	return l, err
}

func appendCommand(b []byte, words ...string) []byte {
	b = append(strconv.AppendInt(append(b, '*'), int64(len(words)), 10), "\r\n"...)
	for _, word := range words {
		b = append(strconv.AppendInt(append(b, '$'), int64(len(word)), 10), "\r\n"...)
		b = append(append(b, word...), "\r\n"...)
	}
	return b
}

func (l *redisLink) call(words ...string) (reply string, err error) {
	err = l.socket.exchange(appendCommand(nil, words...), func() (err error) {
		reply, err = l.reply()
		return err
	})
	return reply, err
}

// reply reads a status, an integer or an entry id. The commands that a link sends return nothing else.
func (l *redisLink) reply() (string, error) {
	line, err := l.reader.ReadLine(maxReplyBytes)
	if err != nil {
		return "", l.socket.lost(err)
	}
	switch text := strings.TrimSuffix(string(line), "\r"); {
	case strings.HasPrefix(text, "+"), strings.HasPrefix(text, ":"):
		return text[1:], nil
	case strings.HasPrefix(text, "-"):
		return "", fmt.Errorf("the broker refused: %s", text[1:])
	case strings.HasPrefix(text, "$") && text != "$-1":
		if err := l.reader.SkipLine(); err != nil {
			return "", l.socket.lost(err)
		}
		return "", nil
	}
	return "", errors.New("the server does not speak Redis's protocol")
}

// Ensure only decides between RPUSH and XADD for a name. Redis creates a key at its first write.
func (l *redisLink) Ensure(name, kind string) error {
	existing, err := l.call("TYPE", name)
	l.lists[name] = existing == "list" || existing == "none" && kind == "queue"
	return err
}

// command returns the Redis command for an item. A stream entry gets the same fields that coney's own XRANGE shows.
func (l *redisLink) command(item *Item) []string {
	switch {
	case item.Route:
		return []string{"PUBLISH", item.Key, string(item.Body)}
	case l.lists[item.To]:
		return []string{"RPUSH", item.To, string(item.Body)}
	}
	words := []string{"XADD", item.To, "*"}
	codec.EachEntryField(item.Message, string(item.Body), item.To, func(name, value string) { words = append(words, name, value) })
	return words
}

func (l *redisLink) Send(items []Item) (confirmed int, err error) {
	l.requests = l.requests[:0]
	for i := range items {
		l.requests = appendCommand(l.requests, l.command(&items[i])...)
	}
	err = l.socket.exchange(l.requests, func() error {
		for ; confirmed < len(items); confirmed++ {
			if reply, err := l.reply(); err != nil {
				return err
			} else if items[confirmed].Route && reply == "0" {
				l.unrouted++
			}
			l.socket.confirmed(1)
		}
		return nil
	})
	return confirmed, err
}

func (l *redisLink) Unrouted() int64 { return l.unrouted }

func (l *redisLink) Ping() error {
	_, err := l.call("PING")
	return err
}

func (l *redisLink) Close() error { return l.socket.Close() }

func (l *redisLink) Closed() <-chan struct{} { return l.socket.socket.closed }
