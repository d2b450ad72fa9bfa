package access

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
)

var commands = operations(map[need]string{
	nothing: `QUIT; RESET; AUTH`,
	login: `HELLO 3; PING; ECHO x; TIME; ROLE; INFO; CONFIG GET *; CONFIG SET a b; MULTI; EXEC; DISCARD; UNWATCH
		INFO ALL; SLOWLOG GET; SLOWLOG LEN; LATENCY LATEST; LATENCY HISTOGRAM
		COMMAND; COMMAND INFO; COMMAND DOCS; COMMAND COUNT; COMMAND LIST; COMMAND GETKEYS llen k
		CLIENT ID; CLIENT SETNAME n; CLIENT GETNAME; CLIENT SETINFO lib-name n; CLIENT INFO; CLIENT LIST; CLIENT REPLY ON
		CLIENT KILL ID 999; CLIENT UNBLOCK 999; UNSUBSCRIBE; PUNSUBSCRIBE; SUNSUBSCRIBE
		SELECT 0; KEYS *; SCAN 0; RANDOMKEY; DBSIZE; PUBSUB CHANNELS; PUBSUB SHARDCHANNELS; PUBSUB NUMSUB c; PUBSUB SHARDNUMSUB c; PUBSUB NUMPAT`,
	reading: `EXISTS vault-l; TOUCH vault-l; TYPE vault-l; TTL vault-l; PTTL vault-l; EXPIRETIME vault-l; PEXPIRETIME vault-l; WATCH vault-l
		LLEN vault-l; LINDEX vault-l 0; LRANGE vault-l 0 -1; LPOS vault-l x
		XLEN vault-s; XRANGE vault-s - +; XREVRANGE vault-s + -; XREAD STREAMS vault-s 0
		XINFO STREAM vault-s; XINFO GROUPS vault-s; XINFO CONSUMERS vault-s g; XPENDING vault-s g
		XREADGROUP GROUP g c STREAMS vault-s >; XACK vault-s g 1-1; XNACK vault-s g FAIL IDS 1 1-1; XCLAIM vault-s g c 0 1-1; XAUTOCLAIM vault-s g c 0 0
		XGROUP CREATE vault-s h 0; XGROUP SETID vault-s g 0; XGROUP CREATECONSUMER vault-s g d; XGROUP DELCONSUMER vault-s g d; XGROUP DESTROY vault-s g
		LPOP vault-l; RPOP vault-l; BLPOP vault-l 0.01; BRPOP vault-l 0.01; LMPOP 1 vault-l LEFT; BLMPOP 0.01 1 vault-l LEFT
		SUBSCRIBE c; PSUBSCRIBE *; SSUBSCRIBE c`,
	more: `LPUSH vault-l x; RPUSH vault-l x; LPUSHX vault-l x; RPUSHX vault-l x; LSET vault-l 0 x; LINSERT vault-l BEFORE x y; LREM vault-l 0 x; LTRIM vault-l 0 0
		LMOVE vault-l mine-l LEFT LEFT; BLMOVE vault-l mine-l LEFT LEFT 0.01; RPOPLPUSH vault-l mine-l; BRPOPLPUSH vault-l mine-l 0.01
		XADD vault-s * f v; XADD vault-new * f v; XDEL vault-s 1-1; XDELEX vault-s IDS 1 1-1; XACKDEL vault-s g IDS 1 1-1; XTRIM vault-s MAXLEN 0
		XSETID vault-s 9999999999999-0; XCFGSET vault-s IDMP-DURATION 5; XIDMPRECORD vault-s p i 1-1; XGROUP CREATE vault-made g 0 MKSTREAM
		PUBLISH c x; SPUBLISH c x; PERSIST vault-l; EXPIRE vault-l 99; PEXPIRE vault-l 99999; EXPIREAT vault-l 1; PEXPIREAT vault-l 1
		RENAME vault-s mine-s; RENAMENX vault-s mine-s; DEL vault-l; UNLINK vault-s; CONFIG RESETSTAT`,
})

func (s *site) askRedis(actor, text string) (string, bool) {
	if actor != "unauthenticated" {
		text = "AUTH " + actor + " " + s.tokens[actor] + "\r\n" + text
	}
	answer := s.talk(s.resp, text+"\r\nQUIT\r")
	return answer, strings.Contains(answer, "NOAUTH") || strings.Contains(answer, "-NOPERM")
}

func TestEveryRedisCommandHasARow(t *testing.T) {
	listed, _ := newSite(t).askRedis("admin", "COMMAND LIST")
	names := slices.DeleteFunc(strings.Fields(listed), func(word string) bool {
		return strings.ContainsAny(word[:1], "+*$") || strings.HasSuffix(word, "|help")
	})
	if len(names) < 100 {
		t.Fatalf("COMMAND LIST gave %s", listed)
	}
	for i := range names {
		names[i] = strings.Replace(names[i], "|", " ", 1)
	}
	covers(t, append(flushes, commands...), names)
}

func TestRedis(t *testing.T) { tryAll(t, commands, (*site).askRedis) }

var flushes = []operation{{more, "FLUSHDB"}, {more, "FLUSHALL"}}

func TestAFlushSkipsWhatTheUserCannotSee(t *testing.T) {
	for _, op := range flushes {
		s := newSite(t)
		before := s.contents()
		for actor, denied := range map[string]bool{"unauthenticated": true, "outsider": true, "limited": false, "reader": true} {
			if answer, got := s.askRedis(actor, op.text); got != denied || s.contents() != before {
				t.Errorf("%s as %s: %s", op.text, actor, answer)
			}
		}
		s.askRedis("admin", op.text)
		if s.contents() == before {
			t.Errorf("%s as an administrator did nothing", op.text)
		}
	}
}

func TestRedisStatisticsAreForMonitors(t *testing.T) {
	s := newSite(t)
	s.must(s.AddUser(t.Context(), "monitor", "", broker.Role{Tags: []string{"monitoring"}}))
	s.tokens["monitor"] = s.token("monitor", broker.TokenOptions{Name: "t"})
	for _, actor := range []string{"vault-user", "monitor"} {
		if answer, denied := s.askRedis(actor, "CONFIG RESETSTAT"); !denied {
			t.Errorf("CONFIG RESETSTAT as %s: %s", actor, answer)
		}
	}
	fields := []string{"cmdstat_config|resetstat:calls=0,", "rejected_calls=2,", "errorstat_NOPERM:count=2", "keyspace_hits", "total_blocking_keys", "used_cpu"}
	for actor, sees := range map[string]bool{"outsider": false, "vault-user": false, "monitor": true, "admin": true} {
		answer, _ := s.askRedis(actor, "INFO ALL")
		for _, field := range fields {
			if strings.Contains(answer, field) != sees {
				t.Errorf("%s in INFO as %s: want %t in %s", field, actor, sees, answer)
			}
		}
	}
}

func TestResettingRedisStatisticsLeavesTheBrokersCounters(t *testing.T) {
	s := newSite(t)
	stored := func() string {
		return regexp.MustCompile(` stored=[1-9]\d*`).FindString(s.talk(s.line, "AUTH admin "+s.tokens["admin"]+"\nSTATUS\nQUIT"))
	}
	before := stored()
	answer, denied := s.askRedis("admin", "CONFIG RESETSTAT")
	if after := stored(); denied || before == "" || after != before {
		t.Errorf("%q became %q after %s", before, after, answer)
	}
}
