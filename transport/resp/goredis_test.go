package resp_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/internal/test/brokertest"
)

// withGoRedis runs a test on each version of the protocol. connect returns a new client of the server.
func withGoRedis(t *testing.T, test func(t *testing.T, s *server, connect func() *redis.Client)) {
	t.Helper()
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			s := start(t)
			test(t, s, func() *redis.Client {
				r := redis.NewClient(&redis.Options{Addr: s.address, Protocol: protocol, ClientName: "test", ReadTimeout: timeout})
				t.Cleanup(func() { _ = r.Close() })
				return r
			})
		})
	}
}

type result[T any] interface{ Result() (T, error) }

func get[T any](t *testing.T, cmd result[T]) T {
	t.Helper()
	got, err := cmd.Result()
	brokertest.Must(t, err)
	return got
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func ids(entries []redis.XMessage) string {
	var all []string
	for _, e := range entries {
		all = append(all, e.ID)
	}
	return strings.Join(all, " ")
}

func TestGroupsSurviveARestart(t *testing.T) {
	withGoRedis(t, func(t *testing.T, s *server, connect func() *redis.Client) {
		t.Helper()
		ctx, r := t.Context(), connect()
		read := func(consumer, from string, count int64) string {
			args := &redis.XReadGroupArgs{Group: "g", Consumer: consumer, Streams: []string{"s", from}, Count: count, Block: -1}
			return ids(get(t, r.XReadGroup(ctx, args))[0].Messages)
		}
		get(t, r.XGroupCreateMkStream(ctx, "s", "g", "$"))
		for i := 1; i <= 5; i++ {
			get(t, r.XAdd(ctx, &redis.XAddArgs{Stream: "s", ID: fmt.Sprint(i), Values: []string{"n", fmt.Sprint(i), "raw", "\xff\x00"}}))
		}
		equal(t, read("ann", ">", 3), "1-0 2-0 3-0")
		equal(t, get(t, r.XAck(ctx, "s", "g", "2-0")), 1)

		s.restart()
		r = connect()
		equal(t, get(t, r.XRangeN(ctx, "s", "-", "+", 1))[0].Values["raw"], "\xff\x00")
		equal(t, get(t, r.XInfoGroups(ctx, "s")), []redis.XInfoGroup{{Name: "g", Consumers: 1, Pending: 2, LastDeliveredID: "3-0", EntriesRead: 3, Lag: 2}})
		equal(t, read("ann", "0", 0), "1-0 3-0")
		claimed, cursor, err := r.XAutoClaim(ctx, &redis.XAutoClaimArgs{Stream: "s", Group: "g", Consumer: "bob", Start: "0", Count: 1}).Result()
		brokertest.Must(t, err)
		equal(t, ids(claimed)+" "+cursor, "1-0 3-0")
		equal(t, read("bob", ">", 0), "4-0 5-0")
		equal(t, get(t, r.XPending(ctx, "s", "g")), &redis.XPending{Count: 4, Lower: "1-0", Higher: "5-0", Consumers: map[string]int64{"ann": 1, "bob": 3}})
		equal(t, get(t, r.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: "s", Group: "g", Start: "-", End: "+", Count: 1}))[0].RetryCount, 3)
		equal(t, get(t, r.XInfoStream(ctx, "s")).LastEntry.ID, "5-0")
		equal(t, len(get(t, r.XInfoStreamFull(ctx, "s", 0)).Groups[0].Consumers[1].Pending), 3)
		equal(t, get(t, r.XInfoConsumers(ctx, "s", "g"))[0].Name, "ann")
	})
}

func TestWorkersShareEachJobOnce(t *testing.T) {
	withGoRedis(t, func(t *testing.T, _ *server, connect func() *redis.Client) {
		t.Helper()
		const workers, each = 4, 25
		ctx, r := t.Context(), connect()
		get(t, r.XGroupCreateMkStream(ctx, "s", "g", "$"))
		var running sync.WaitGroup
		taken := make(chan string, 2*workers*each)
		for w := range workers {
			running.Go(func() {
				for range each {
					job, err := r.BLMove(ctx, "jobs", "working", "RIGHT", "LEFT", 0).Result()
					read, readErr := r.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: fmt.Sprint(w), Streams: []string{"s", ">"}, Count: 1}).Result()
					if err = errors.Join(err, readErr, r.LRem(ctx, "working", 1, job).Err()); err != nil {
						t.Error(err)
						return
					}
					taken <- job
					taken <- read[0].Messages[0].ID
				}
			})
		}
		for i := range workers * each {
			get(t, r.LPush(ctx, "jobs", i))
			get(t, r.XAdd(ctx, &redis.XAddArgs{Stream: "s", Values: []string{"f", "v"}}))
		}
		running.Wait()
		close(taken)
		distinct := map[string]bool{}
		for job := range taken {
			distinct[job] = true
		}
		equal(t, len(distinct), 2*workers*each)
		equal(t, get(t, r.Exists(ctx, "jobs", "working")), 0)
	})
}

func TestKeysSurviveARestart(t *testing.T) {
	withGoRedis(t, func(t *testing.T, s *server, connect func() *redis.Client) {
		t.Helper()
		ctx, r := t.Context(), connect()
		get(t, r.RPush(ctx, "old", "b", "", "d"))
		get(t, r.LPush(ctx, "old", "a"))
		get(t, r.LInsertBefore(ctx, "old", "d", "c"))
		get(t, r.ExpireAt(ctx, "old", time.Unix(4102444800, 0)))
		get(t, r.Rename(ctx, "old", "\x00new\xff"))

		s.restart()
		r = connect()
		keys, _, err := r.Scan(ctx, 0, "*", 10).Result()
		brokertest.Must(t, err)
		equal(t, keys, []string{"\x00new\xff"})
		equal(t, get(t, r.LRange(ctx, keys[0], 0, -1)), []string{"a", "b", "", "c", "d"})
		equal(t, get(t, r.ExpireTime(ctx, keys[0])), 4102444800*time.Second)
		get(t, r.FlushDB(ctx))
		equal(t, get(t, r.DBSize(ctx)), 0)
	})
}

func TestPubSubAndTransactions(t *testing.T) {
	withGoRedis(t, func(t *testing.T, _ *server, connect func() *redis.Client) {
		t.Helper()
		ctx, r := t.Context(), connect()
		sub := r.PSubscribe(ctx, "news.*")
		defer func() { _ = sub.Close() }()
		_, err := sub.Receive(ctx)
		brokertest.Must(t, err)
		attempt := func(meanwhile func()) error {
			return r.Watch(ctx, func(tx *redis.Tx) error {
				meanwhile()
				_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
					p.Publish(ctx, "news.eu", get(t, r.LLen(ctx, "q")))
					return nil
				})
				return err
			}, "q")
		}
		equal(t, attempt(func() { get(t, r.RPush(ctx, "q", "x", "y")) }), error(redis.TxFailedErr))
		equal(t, attempt(func() { get(t, r.LRange(ctx, "q", 0, 0)) }), nil)
		m, err := sub.ReceiveMessage(ctx)
		brokertest.Must(t, err)
		equal(t, *m, redis.Message{Pattern: "news.*", Channel: "news.eu", Payload: "2"})
	})
}

func TestClientsCanAskAboutTheServer(t *testing.T) {
	withGoRedis(t, func(t *testing.T, _ *server, connect func() *redis.Client) {
		t.Helper()
		ctx, r := t.Context(), connect()
		info := get(t, r.InfoMap(ctx))
		equal(t, info["Server"]["redis_version"]+info["Persistence"]["loading"]+info["Replication"]["role"], "8.8.00master")
		equal(t, get(t, r.ClientInfo(ctx)).Name, "test")
		equal(t, get(t, r.ConfigGet(ctx, "append*")), map[string]string{"appendonly": "yes", "appendfsync": "always"})
		blpop := get(t, r.Command(ctx))["blpop"]
		equal(t, []int8{blpop.Arity, blpop.FirstKeyPos, blpop.LastKeyPos}, []int8{-3, 1, -2})
		equal(t, get(t, r.CommandGetKeys(ctx, "blmpop", 0, 2, "a", "b", "left")), []string{"a", "b"})
		equal(t, get(t, r.CommandGetKeys(ctx, "lmpop", 1, "a", "left")), []string{"a"})
		equal(t, get(t, r.CommandGetKeys(ctx, "blpop", "a", "b", 0)), []string{"a", "b"})
		equal(t, get(t, r.CommandGetKeys(ctx, "xread", "streams", "a", "0")), []string{"a"})
		equal(t, get(t, r.CommandList(ctx, &redis.FilterBy{Pattern: "xinfo|*s"})), []string{"xinfo|consumers", "xinfo|groups"})
		equal(t, time.Since(get(t, r.Time(ctx))).Abs() < time.Minute, true)
		equal(t, r.Set(ctx, "k", "v", 0).Err().Error(),
			"ERR unknown command 'set': coney has streams, lists and pub/sub, and strings are out of its scope")
	})
}

func TestAKeyTooLongToCreateIsOnlyMissing(t *testing.T) {
	withGoRedis(t, func(t *testing.T, _ *server, connect func() *redis.Client) {
		t.Helper()
		r, ctx, key := connect(), t.Context(), strings.Repeat("k", 70_000)
		equal(t, get(t, r.RPushX(ctx, key, "a")), 0)
		equal(t, get(t, r.LInsertBefore(ctx, key, "a", "b")), 0)
		equal(t, errors.Is(r.XAdd(ctx, &redis.XAddArgs{Stream: key, NoMkStream: true, Values: []string{"a", "b"}}).Err(), redis.Nil), true)
		for _, err := range []error{r.RPush(ctx, key, "a").Err(), r.XAdd(ctx, &redis.XAddArgs{Stream: key, Values: []string{"a", "b"}}).Err()} {
			equal(t, strings.Contains(fmt.Sprint(err), "longer than 65536 bytes"), true)
		}
		equal(t, get(t, r.DBSize(ctx)), 0)
	})
}
