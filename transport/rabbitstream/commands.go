package rabbitstream

import (
	"maps"
	"slices"

	"github.com/coney/coney/internal/store"
)

// command is a parsed frame, which runs on the loop. If it returns a [core.NotYet], it is run again later. Any other
// error ends the connection, so a command that is merely refused stages its response and returns nil.
type command func(c *connection, tx *store.Tx) error

// step is how far a connection's handshake has got.
type step uint8

const (
	connected step = iota
	authenticated
	opened
)

// frameKind describes the frames that a client sends with one key.
type frameKind struct {
	// needs is the step of the handshake before which the frame is refused.
	needs step
	// parse reads the fields. It runs on the connection's goroutine, and must copy what it keeps.
	parse func(d *decoder) command
}

// frameKinds has every frame that a client may send, apart from a publish, which becomes several commands.
var frameKinds = map[key]frameKind{
	keyPeerProperties:      {connected, parsePeerProperties},
	keySASLHandshake:       {connected, parseSASLHandshake},
	keySASLAuthenticate:    {connected, parseSASLAuthenticate},
	keyTune:                {authenticated, parseTune},
	keyTune | responseBit:  {authenticated, parseTune},
	keyOpen:                {authenticated, parseOpen},
	keyCommandVersions:     {authenticated, parseCommandVersions},
	keyClose:               {connected, parseClose},
	keyClose | responseBit: {connected, parseCloseResponse},
	keyHeartbeat:           {connected, func(*decoder) command { return nil }},

	keyDeclarePublisher: {opened, parseDeclarePublisher},
	keyQuerySequence:    {opened, parseQuerySequence},
	keyDeletePublisher:  {opened, parseDeletePublisher},

	keySubscribe:                    {opened, parseSubscribe},
	keyCredit:                       {opened, parseCredit},
	keyUnsubscribe:                  {opened, parseUnsubscribe},
	keyConsumerUpdate | responseBit: {opened, parseConsumerUpdateResponse},
	keyStoreOffset:                  {opened, parseStoreOffset},
	keyQueryOffset:                  {opened, parseQueryOffset},

	keyCreate:            {opened, parseCreate},
	keyDelete:            {opened, parseDelete},
	keyMetadata:          {opened, parseMetadata},
	keyStreamStats:       {opened, parseStreamStats},
	keyCreateSuperStream: {opened, parseCreateSuperStream},
	keyDeleteSuperStream: {opened, parseDeleteSuperStream},
	keyPartitions:        {opened, parsePartitions},
	keyRoute:             {opened, parseRoute},
}

// advertisedKeys are the commands that a client may send once it is connected, in order. Only init writes it.
var advertisedKeys []key

func init() {
	for _, k := range slices.Sorted(maps.Keys(frameKinds)) {
		if k&responseBit == 0 && (frameKinds[k].needs == opened || k == keyClose || k == keyHeartbeat) {
			advertisedKeys = append(advertisedKeys, k)
		}
	}
}
