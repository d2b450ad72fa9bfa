package resp

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/queue"
)

// Where commands have their keys.
var (
	noKeys    = keyRange{}
	oneKey    = keyRange{1, 1}
	twoKeys   = keyRange{1, 2}
	allKeys   = keyRange{1, -1}
	butLast   = keyRange{1, -2}
	secondKey = keyRange{2, 2}
)

var (
	inSeconds      = timeScale{unit: 1000}
	inMilliseconds = timeScale{unit: 1}
	atSecond       = timeScale{unit: 1000, absolute: true}
	atMillisecond  = timeScale{unit: 1, absolute: true}
)

// row defines a command. arity is the number of arguments including the name, and a negative arity is a minimum. A
// subcommand is named "parent|name", and must come after its parent. A parent needs no handler.
type row struct {
	name  string
	arity int
	keys  keyRange
	flags flags
	run   handler
	usage string
}

func table() map[string][]row {
	return map[string][]row{
		"stream": streamRows(), "list": listRows(), "pubsub": pubSubRows(), "generic": keyRows(),
		"transactions": transactionRows(), "connection": connectionRows(), "server": serverRows(),
	}
}

func streamRows() []row {
	const (
		policy = "[KEEPREF|DELREF|ACKED]"
		trim   = "MAXLEN|MINID [=|~] threshold [LIMIT count]"
	)
	return []row{
		{"xadd", -5, oneKey, grows | stepped, (*connection).xadd, "key [NOMKSTREAM] " + policy + " [IDMP producer id|IDMPAUTO producer] [" + trim + "] *|id field value ..."},
		{"xtrim", -4, oneKey, writes | stepped, (*connection).xtrim, "key " + trim + " " + policy},
		{"xdel", -3, oneKey, writes | stepped, (*connection).xdel, "key id ..."},
		{"xdelex", -5, oneKey, writes | stepped, (*connection).xdelex, "key " + policy + " IDS count id ..."},
		{"xackdel", -6, oneKey, writes | stepped | countsHits, (*connection).xackdel, "key group " + policy + " IDS count id ..."},
		{"xlen", 2, oneKey, reads, (*connection).xlen, "key"},
		{"xrange", -4, oneKey, reads, xrange(false), "key start end [COUNT count] [WITHORIGIN]"},
		{"xrevrange", -4, oneKey, reads, xrange(true), "key end start [COUNT count] [WITHORIGIN]"},
		{"xread", -4, noKeys, reads | blocks | movableKeys | stepped, (*connection).xread, "[COUNT count] [BLOCK ms] [WITHORIGIN] STREAMS key ... id ..."},
		{"xsetid", -3, oneKey, writes, (*connection).xsetid, "key id [ENTRIESADDED count] [MAXDELETEDID id]"},
		{"xcfgset", -2, oneKey, writes, (*connection).xcfgset, "key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]"},
		{"xidmprecord", 5, oneKey, grows, (*connection).xidmprecord, "key producer id entry-id"},
		{"xgroup", -2, noKeys, 0, nil, ""},
		{"xgroup|create", -5, secondKey, writes, (*connection).createGroup, "key group id|$ [MKSTREAM] [ENTRIESREAD count]"},
		{"xgroup|setid", -5, secondKey, writes, (*connection).setGroupID, "key group id|$ [ENTRIESREAD count]"},
		{"xgroup|destroy", 4, secondKey, writes, (*connection).destroyGroup, "key group"},
		{"xgroup|createconsumer", 5, secondKey, writes, (*connection).createConsumer, "key group consumer"},
		{"xgroup|delconsumer", 5, secondKey, writes | stepped, (*connection).deleteConsumer, "key group consumer"},
		{"xreadgroup", -7, noKeys, writes | blocks | movableKeys | stepped | countsHits, (*connection).xreadgroup,
			"GROUP group consumer [COUNT count] [BLOCK ms] [CLAIM min-idle] [NOACK] [WITHORIGIN] STREAMS key ... id ..."},
		{"xack", -4, oneKey, writes | stepped | countsHits, (*connection).xack, "key group id ..."},
		{"xnack", -7, oneKey, writes | stepped, (*connection).xnack, "key group SILENT|FAIL|FATAL IDS count id ... [RETRYCOUNT count] [FORCE]"},
		{"xpending", -3, oneKey, reads | stepped, (*connection).xpending, "key group [[IDLE min-idle] start end count [consumer]]"},
		{"xclaim", -6, oneKey, writes | stepped | countsHits, (*connection).xclaim,
			"key group consumer min-idle id ... [IDLE ms] [TIME ms] [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID id] [WITHORIGIN]"},
		{"xautoclaim", -6, oneKey, writes | stepped | countsHits, (*connection).xautoclaim, "key group consumer min-idle start [COUNT count] [JUSTID] [WITHORIGIN]"},
		{"xinfo", -2, noKeys, 0, nil, ""},
		{"xinfo|stream", -3, secondKey, reads | stepped, (*connection).streamInfo, "key [FULL [COUNT count]]"},
		{"xinfo|groups", 3, secondKey, reads | stepped, (*connection).groupsInfo, "key"},
		{"xinfo|consumers", 4, secondKey, reads | stepped, (*connection).consumersInfo, "key group"},
	}
}

func listRows() []row {
	return []row{
		{"lpush", -3, oneKey, grows, push(queue.Left, true), "key value ..."},
		{"rpush", -3, oneKey, grows, push(queue.Right, true), "key value ..."},
		{"lpushx", -3, oneKey, grows, push(queue.Left, false), "key value ..."},
		{"rpushx", -3, oneKey, grows, push(queue.Right, false), "key value ..."},
		{"lpop", -2, oneKey, writes | stepped, pop(queue.Left), "key [count]"},
		{"rpop", -2, oneKey, writes | stepped, pop(queue.Right), "key [count]"},
		{"blpop", -3, butLast, writes | blocks, blockingPop(queue.Left), "key ... seconds"},
		{"brpop", -3, butLast, writes | blocks, blockingPop(queue.Right), "key ... seconds"},
		{"lmpop", -4, noKeys, writes | movableKeys | stepped, (*connection).lmpop, "count key ... LEFT|RIGHT [COUNT count]"},
		{"blmpop", -5, noKeys, writes | blocks | movableKeys | stepped, (*connection).blmpop, "seconds count key ... LEFT|RIGHT [COUNT count]"},
		{"lmove", 5, twoKeys, writes, (*connection).lmove, "source destination LEFT|RIGHT LEFT|RIGHT"},
		{"blmove", 6, twoKeys, writes | blocks, (*connection).lmove, "source destination LEFT|RIGHT LEFT|RIGHT seconds"},
		{"rpoplpush", 3, twoKeys, writes, (*connection).rpoplpush, "source destination"},
		{"brpoplpush", 4, twoKeys, writes | blocks, (*connection).rpoplpush, "source destination seconds"},
		{"llen", 2, oneKey, reads, (*connection).llen, "key"},
		{"lindex", 3, oneKey, reads, (*connection).lindex, "key index"},
		{"lrange", 4, oneKey, reads, (*connection).lrange, "key start stop"},
		{"lpos", -3, oneKey, reads | stepped, (*connection).lpos, "key value [RANK rank] [COUNT count] [MAXLEN count]"},
		{"lset", 4, oneKey, grows, (*connection).lset, "key index value"},
		{"linsert", 5, oneKey, grows | stepped, (*connection).linsert, "key BEFORE|AFTER pivot value"},
		{"lrem", 4, oneKey, writes | stepped, (*connection).lrem, "key count value"},
		{"ltrim", 4, oneKey, writes, (*connection).ltrim, "key start stop"},
	}
}

func pubSubRows() []row {
	const subscribing = whileSubscribed | neverMuted | stepped
	return []row{
		{"publish", 3, noKeys, 0, publish(core.ChannelTopic), "channel message"},
		{"spublish", 3, oneKey, 0, publish(core.ShardTopic), "channel message"},
		{"subscribe", -2, noKeys, subscribing, subscribe(core.ChannelTopic), "channel ..."},
		{"psubscribe", -2, noKeys, subscribing, subscribe(core.PatternTopic), "pattern ..."},
		{"ssubscribe", -2, allKeys, subscribing, subscribe(core.ShardTopic), "channel ..."},
		{"unsubscribe", -1, noKeys, subscribing, unsubscribe(core.ChannelTopic), "[channel ...]"},
		{"punsubscribe", -1, noKeys, subscribing, unsubscribe(core.PatternTopic), "[pattern ...]"},
		{"sunsubscribe", -1, allKeys, subscribing, unsubscribe(core.ShardTopic), "[channel ...]"},
		{"pubsub", -2, noKeys, 0, nil, ""},
		{"pubsub|channels", -2, noKeys, stepped, listChannels(core.ChannelTopic), "[pattern]"},
		{"pubsub|shardchannels", -2, noKeys, stepped, listChannels(core.ShardTopic), "[pattern]"},
		{"pubsub|numsub", -2, noKeys, 0, countSubscribers(core.ChannelTopic), "[channel ...]"},
		{"pubsub|shardnumsub", -2, noKeys, 0, countSubscribers(core.ShardTopic), "[channel ...]"},
		{"pubsub|numpat", 2, noKeys, 0, (*connection).countPatterns, ""},
	}
}

func keyRows() []row {
	const condition = " [NX|XX|GT|LT]"
	return []row{
		{"del", -2, allKeys, writes, (*connection).del, "key ..."},
		{"unlink", -2, allKeys, writes, (*connection).del, "key ..."},
		{"exists", -2, allKeys, reads, (*connection).exists, "key ..."},
		{"touch", -2, allKeys, reads, (*connection).exists, "key ..."},
		{"type", 2, oneKey, reads, (*connection).keyType, "key"},
		{"keys", 2, noKeys, reads | stepped, (*connection).keys, "pattern"},
		{"scan", -2, noKeys, reads | stepped, (*connection).scan, "cursor [MATCH pattern] [COUNT count] [TYPE type]"},
		{"randomkey", 1, noKeys, reads | stepped, (*connection).randomKey, ""},
		{"rename", 3, twoKeys, writes, rename(true), "key newkey"},
		{"renamenx", 3, twoKeys, writes, rename(false), "key newkey"},
		{"expire", -3, oneKey, writes, inSeconds.expire, "key seconds" + condition},
		{"pexpire", -3, oneKey, writes, inMilliseconds.expire, "key ms" + condition},
		{"expireat", -3, oneKey, writes, atSecond.expire, "key unix-seconds" + condition},
		{"pexpireat", -3, oneKey, writes, atMillisecond.expire, "key unix-ms" + condition},
		{"ttl", 2, oneKey, reads, inSeconds.ttl, "key"},
		{"pttl", 2, oneKey, reads, inMilliseconds.ttl, "key"},
		{"expiretime", 2, oneKey, reads, atSecond.ttl, "key"},
		{"pexpiretime", 2, oneKey, reads, atMillisecond.ttl, "key"},
		{"persist", 2, oneKey, writes, (*connection).persist, "key"},
	}
}

func transactionRows() []row {
	return []row{
		{"multi", 1, noKeys, neverQueued, (*connection).multi, ""},
		{"exec", 1, noKeys, neverQueued, (*connection).exec, ""},
		{"discard", 1, noKeys, neverQueued, (*connection).discard, ""},
		{"watch", -2, allKeys, neverQueued, (*connection).watchKeys, "key ..."},
		{"unwatch", 1, noKeys, 0, (*connection).unwatch, ""},
	}
}

func connectionRows() []row {
	return []row{
		{"hello", -1, noKeys, beforeLogin, (*connection).hello, "[2|3 [AUTH user password] [SETNAME name]]"},
		{"auth", -2, noKeys, beforeLogin, (*connection).auth, "[user] password"},
		{"ping", -1, noKeys, whileSubscribed, (*connection).ping, "[message]"},
		{"echo", 2, noKeys, 0, (*connection).echo, "message"},
		{"select", 2, noKeys, 0, (*connection).selectDB, "index"},
		{"reset", 1, noKeys, beforeLogin | whileSubscribed | neverQueued | neverMuted, (*connection).reset, ""},
		{"quit", -1, noKeys, beforeLogin | whileSubscribed | neverQueued, (*connection).quit, ""},
		{"client", -2, noKeys, 0, nil, ""},
		{"client|id", 2, noKeys, 0, (*connection).clientID, ""},
		{"client|setname", 3, noKeys, 0, (*connection).setName, "name"},
		{"client|getname", 2, noKeys, 0, (*connection).getName, ""},
		{"client|setinfo", 4, noKeys, 0, (*connection).setInfo, "LIB-NAME|LIB-VER value"},
		{"client|info", 2, noKeys, 0, (*connection).clientInfo, ""},
		{"client|list", -2, noKeys, 0, (*connection).clientList, "[TYPE type|ID id ...]"},
		{"client|kill", -3, noKeys, 0, (*connection).clientKill, "address|[ID id] [TYPE type] [USER user] [ADDR address] [LADDR address] [MAXAGE seconds] [SKIPME yes|no]"},
		{"client|unblock", -3, noKeys, 0, (*connection).clientUnblock, "id [TIMEOUT|ERROR]"},
		{"client|reply", 3, noKeys, neverMuted, (*connection).clientReply, "ON|OFF|SKIP"},
	}
}

func serverRows() []row {
	return []row{
		{"dbsize", 1, noKeys, reads, (*connection).dbSize, ""},
		{"flushdb", -1, noKeys, writes, (*connection).flushDB, "[ASYNC|SYNC]"},
		{"flushall", -1, noKeys, writes, (*connection).flushAll, "[ASYNC|SYNC]"},
		{"time", 1, noKeys, 0, (*connection).time, ""},
		{"info", -1, noKeys, 0, (*connection).info, "[section ...]"},
		{"role", 1, noKeys, 0, (*connection).role, ""},
		{"config", -2, noKeys, 0, nil, ""},
		{"config|get", -3, noKeys, stepped, (*connection).configGet, "pattern ..."},
		{"config|set", -4, noKeys, 0, (*connection).configSet, "(always refused)"},
		{"config|resetstat", 2, noKeys, 0, (*connection).resetStatistics, ""},
		{"slowlog", -2, noKeys, 0, nil, ""},
		{"slowlog|get", -2, noKeys, 0, (*connection).slowLogGet, "[count]"},
		{"slowlog|len", 2, noKeys, 0, (*connection).slowLogLen, ""},
		{"latency", -2, noKeys, 0, nil, ""},
		{"latency|latest", 2, noKeys, 0, (*connection).latencyLatest, ""},
		{"latency|histogram", -2, noKeys, 0, (*connection).latencyHistogram, "[command ...]"},
		{"command", -1, noKeys, 0, (*connection).commandInfo, ""},
		{"command|info", -2, noKeys, 0, (*connection).commandInfo, "[name ...]"},
		{"command|docs", -2, noKeys, 0, (*connection).commandDocs, "[name ...]"},
		{"command|count", 2, noKeys, 0, (*connection).commandCount, ""},
		{"command|list", -2, noKeys, 0, (*connection).commandList, "[FILTERBY PATTERN pattern|ACLCAT category|MODULE name]"},
		{"command|getkeys", -3, noKeys, 0, (*connection).commandKeys, "command argument ..."},
	}
}

// outOfScope names the commands of Redis that are about what coney does not have.
var outOfScope = map[string]string{
	"strings": "append decr decrby delex digest get getdel getex getrange getset incr incrby incrbyfloat lcs mget mset msetex " +
		"msetnx psetex set setex setnx setrange strlen substr bitcount bitfield bitfield_ro bitop bitpos getbit setbit pfadd pfcount pfmerge",
	"hashes": "hdel hexists hexpire hexpireat hexpiretime hget hgetall hgetdel hgetex hincrby hincrbyfloat hkeys hlen hmget hmset " +
		"hpersist hpexpire hpexpireat hpexpiretime hpttl hrandfield hscan hset hsetex hsetnx hstrlen httl hvals",
	"sets": "sadd scard sdiff sdiffstore sinter sintercard sinterstore sismember smembers smismember smove spop srandmember srem " +
		"sscan sunion sunionstore",
	"sorted sets": "bzmpop bzpopmax bzpopmin zadd zcard zcount zdiff zdiffstore zincrby zinter zintercard zinterstore zlexcount zmpop " +
		"zmscore zpopmax zpopmin zrandmember zrange zrangebylex zrangebyscore zrangestore zrank zrem zremrangebylex zremrangebyrank " +
		"zremrangebyscore zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore " +
		"geoadd geodist geohash geopos geosearch geosearchstore",
	"scripts": "eval eval_ro evalsha evalsha_ro fcall fcall_ro function script",
}
