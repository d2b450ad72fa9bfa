package cluster

import (
	"context"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

const (
	// silence is how long a link may carry nothing before it counts as broken.
	silence = 3 * time.Second
	// mostStrangers bounds the connections that have not proved the secret yet.
	mostStrangers = 1024
	largestHello  = 64 << 10
	// sendBuffer bounds what one link has on the network, so that heartbeats meet no long queue there.
	sendBuffer = 256 << 10
)

var errSecret = errors.New("it does not have the same secret")

// newTLS returns the settings of both ends of a link. All nodes derive one key from the secret, and
// each proves to the other that it has it.
func newTLS(secret string) (*tls.Config, error) {
	const rounds = 200_000 // anyone can learn the public key, and try guesses against it
	seed, err := pbkdf2.Key(sha256.New, secret, []byte("coney cluster link"), rounds, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key, template := ed25519.NewKeyFromSeed(seed), &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true, ClientAuth: tls.RequireAnyClientCert,
		InsecureSkipVerify: true, // names, dates and authorities mean nothing here; the key is what is checked
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) > 0 {
				if theirs, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok && theirs.Equal(key.Public()) {
					return nil
				}
			}
			return errSecret
		},
	}, nil
}

// purpose is what a link is for.
type purpose string

const (
	probe      purpose = "probe"
	messages   purpose = "messages"
	logEntries purpose = "entries"
	fileCopy   purpose = "copy"
	passing    purpose = "client"
)

// hello is the first frame in each direction. Version and Name keep their meaning in every version.
type hello struct {
	Version, Name string
	ID            uint64
	Cluster       string
	Roster        roster
	Used          bool
	Founders      []string

	// These are the caller's.
	Purpose purpose
	To      uint64
	Client  *client `json:",omitempty"`
	// Refusal is the answer's.
	Refusal string
}

func (n *Node) hello(p purpose) *hello {
	v := n.view()
	return &hello{
		Version: n.config.Version, Name: n.config.Name, ID: n.id,
		Cluster: v.cluster, Roster: v.latest, Used: v.used, Founders: n.founders, Purpose: p,
	}
}

// link is a connection between two nodes. Unless its patience is zero, a read or a write fails when it
// makes no progress for that long.
type link struct {
	*tls.Conn
	patience time.Duration
}

func newLink(conn *tls.Conn) *link {
	if socket, ok := conn.NetConn().(*net.TCPConn); ok {
		_ = socket.SetWriteBuffer(sendBuffer) // the link works without it
	}
	return &link{conn, silence}
}

func (l *link) Read(b []byte) (int, error) {
	if l.patience > 0 {
		_ = l.SetReadDeadline(time.Now().Add(l.patience)) // the read fails if this does
	}
	return l.Conn.Read(b)
}

func (l *link) Write(b []byte) (total int, err error) {
	const step = 64 << 10
	var n int
	for ; total < len(b) && err == nil; total += n {
		if l.patience > 0 {
			_ = l.SetWriteDeadline(time.Now().Add(l.patience)) // the write fails if this does
		}
		n, err = l.Conn.Write(b[total:min(total+step, len(b))])
	}
	return total, err
}

// Close says no goodbye, which could wait for a node that is not reading.
func (l *link) Close() error { return l.NetConn().Close() }

// closeWith closes the link when ctx ends, or at the latest when the returned function is called.
func (l *link) closeWith(ctx context.Context) (closeNow func()) {
	stop := context.AfterFunc(ctx, func() { _ = l.Close() })
	return func() {
		stop()
		_ = l.Close()
	}
}

// A frame is its length, and that many bytes.
const lengthBytes = 4

func readFrame(r io.Reader, limit uint32) ([]byte, error) {
	var length [lengthBytes]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(length[:])
	if size > limit {
		return nil, fmt.Errorf("a frame of %d bytes is larger than the limit of %d", size, limit)
	}
	content := make([]byte, size)
	_, err := io.ReadFull(r, content)
	return content, err
}

func writeJSON[T any](w io.Writer, value *T) error {
	text, err := json.Marshal(value)
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	return err
}

func readJSON[T any](r io.Reader) (*T, error) {
	value := new(T)
	text, err := readFrame(r, largestHello)
	if err == nil {
		err = json.Unmarshal(text, value)
	}
	return value, err
}

// dial opens a link. It returns the answer, which is empty unless the right node has given it, even
// with the error of a refusal.
func (n *Node) dial(ctx context.Context, m member, greeting *hello) (*link, *hello, error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.Address)
	if err != nil {
		return nil, &hello{}, err
	}
	l, answer := newLink(tls.Client(conn, n.tls)), &hello{}
	stop := context.AfterFunc(ctx, func() { _ = l.Close() })
	greeting.To = m.ID
	if err = writeJSON(l, greeting); err == nil {
		answer, err = readJSON[hello](l)
	}
	switch {
	case !stop():
		answer, err = &hello{}, errSilent
	case answer.Version != "" && answer.Version != n.config.Version:
		answer, err = &hello{}, n.errVersion(answer)
	case err != nil:
		answer = &hello{}
	case answer.Name != m.Name:
		answer, err = &hello{}, fmt.Errorf("the node at %s is named %s", m.Address, answer.Name)
	case answer.Refusal != "":
		err = errors.New(answer.Refusal)
	default:
		return l, answer, nil
	}
	_ = l.Close()
	return nil, answer, err
}

func (n *Node) errVersion(other *hello) error {
	return fmt.Errorf("node %s runs coney %s, and node %s runs %s", other.Name, other.Version, n.config.Name, n.config.Version)
}

func (n *Node) probe(m member) (*hello, error) {
	l, answer, err := n.dial(n.life, m, n.hello(probe))
	if err == nil {
		_ = l.Close()
	}
	return answer, err
}

// answer serves a link that another node has opened.
func (n *Node) answer(conn net.Conn, strangers chan struct{}) {
	l := newLink(tls.Server(conn, n.tls))
	defer l.closeWith(n.life)()
	select {
	case strangers <- struct{}{}:
	default:
		return
	}
	ctx, cancel := context.WithTimeout(n.life, silence)
	err := l.HandshakeContext(ctx)
	cancel()
	if <-strangers; err != nil {
		n.log.Debug("a connection to the cluster's port was refused", "peer", conn.RemoteAddr().String(), "cause", err)
		return
	}
	other, err := readJSON[hello](l)
	if err != nil && other.Version == "" {
		return
	}
	serve, refusal := n.welcome(other)
	reply := n.hello("")
	if refusal != nil {
		reply.Refusal = refusal.Error()
	}
	if writeJSON(l, reply) == nil && serve != nil {
		serve(l)
	}
}

// welcome returns what serves a link, if it needs more than the answer.
func (n *Node) welcome(other *hello) (serve func(*link), refusal error) {
	if other.Version != n.config.Version {
		return nil, n.errVersion(other)
	} else if other.Purpose == probe {
		return nil, nil
	}
	if other.Purpose == messages {
		_ = n.do(func() error { n.meet(other); return nil }) // a node that has stopped closes the link
	}
	switch v := n.view(); {
	case v.used:
		return nil, errors.New("its file has contents of its own")
	case v.cluster == "":
		return nil, errors.New("it is new, and waits to be taken in")
	case v.cluster != other.Cluster:
		return nil, errors.New("it belongs to another cluster")
	case other.To != n.id || !v.latest.has(other.ID):
		return nil, errors.New("one of the two nodes is no longer a member")
	case other.Purpose == messages:
		return func(l *link) { n.receive(l, other.ID) }, nil
	case other.Purpose == logEntries:
		return func(l *link) { n.readLink(l, other.ID, n.appends) }, nil
	case other.Purpose == fileCopy:
		return func(l *link) { n.receiveCopy(l, other.ID) }, nil
	case other.Purpose == passing && other.Client != nil:
		return n.welcomeClient(other)
	}
	return nil, errors.New("it does not know what the link is for")
}
