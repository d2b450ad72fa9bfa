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
	// linkTimeout is how long a link may carry nothing before it counts as broken.
	linkTimeout = 3 * time.Second
	// maxHandshakes limits the connections that have not yet proved that they have the secret.
	maxHandshakes = 1024
	largestHello  = 64 << 10
	// sendBuffer limits the bytes that one link has in flight, so that heartbeats meet no long queue on the network.
	sendBuffer = 256 << 10
)

var errSecret = errors.New("it does not have the same secret")

// newTLS returns the TLS settings for both ends of a link. All nodes derive the same key from the secret, and each end
// proves to the other that it has the key.
func newTLS(secret string) (*tls.Config, error) {
	const rounds = 200_000 // makes guessing slow: anyone can learn the public key, and test guesses against it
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
		InsecureSkipVerify: true, // VerifyConnection checks the key; names, dates and authorities mean nothing here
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
	probe         purpose = "probe"
	messages      purpose = "messages"
	logEntries    purpose = "entries"
	fileCopy      purpose = "copy"
	proxiedClient purpose = "client"
)

// hello is the first frame in each direction. Version and Name keep their meaning in every version.
type hello struct {
	Version, Name string
	ID            uint64
	Cluster       string
	Roster        roster
	Used          bool
	Founders      []string

	// Only the node that dials sets these.
	Purpose purpose
	To      uint64
	Client  *client `json:",omitempty"`
	// Only the node that answers sets Refusal.
	Refusal string
}

func (n *Node) hello(p purpose) *hello {
	v := n.view()
	return &hello{
		Version: n.config.Version, Name: n.config.Name, ID: n.id,
		Cluster: v.cluster, Roster: v.latest, Used: v.used, Founders: n.founders, Purpose: p,
	}
}

// link is a connection between two nodes. Unless timeout is zero, a read or a write fails when it makes no progress for
// that long.
type link struct {
	*tls.Conn
	timeout time.Duration
}

func newLink(conn *tls.Conn) *link {
	if socket, ok := conn.NetConn().(*net.TCPConn); ok {
		_ = socket.SetWriteBuffer(sendBuffer) // the link works without it
	}
	return &link{conn, linkTimeout}
}

func (l *link) Read(b []byte) (int, error) {
	if l.timeout > 0 {
		_ = l.SetReadDeadline(time.Now().Add(l.timeout)) // the read fails if this does
	}
	return l.Conn.Read(b)
}

func (l *link) Write(b []byte) (total int, err error) {
	const step = 64 << 10
	var n int
	for ; total < len(b) && err == nil; total += n {
		if l.timeout > 0 {
			_ = l.SetWriteDeadline(time.Now().Add(l.timeout)) // the write fails if this does
		}
		n, err = l.Conn.Write(b[total:min(total+step, len(b))])
	}
	return total, err
}

// Close sends no TLS close_notify, since that could block on a node that is not reading.
func (l *link) Close() error { return l.NetConn().Close() }

// closeWith closes the link when ctx ends, or at the latest when the returned function is called.
func (l *link) closeWith(ctx context.Context) (closeNow func()) {
	stop := context.AfterFunc(ctx, func() { _ = l.Close() })
	return func() {
		stop()
		_ = l.Close()
	}
}

// A frame is a length of lengthBytes, followed by that many bytes.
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

// dial opens a link, and returns the other node's hello. The hello is never nil. It is empty unless the expected node
// has answered, and it is filled in even if that node has refused the link.
func (n *Node) dial(ctx context.Context, m member, ownHello *hello) (*link, *hello, error) {
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.Address)
	if err != nil {
		return nil, &hello{}, err
	}
	l, answer := newLink(tls.Client(conn, n.tls)), &hello{}
	stop := context.AfterFunc(ctx, func() { _ = l.Close() })
	ownHello.To = m.ID
	err = writeJSON(l, ownHello)
	if err == nil {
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
	l, answer, err := n.dial(n.lifetime, m, n.hello(probe))
	if err == nil {
		_ = l.Close()
	}
	return answer, err
}

// serveLink serves a link that another node has opened.
func (n *Node) serveLink(conn net.Conn, handshakes chan struct{}) {
	l := newLink(tls.Server(conn, n.tls))
	defer l.closeWith(n.lifetime)()
	select {
	case handshakes <- struct{}{}:
	default:
		return
	}
	ctx, cancel := context.WithTimeout(n.lifetime, linkTimeout)
	err := l.HandshakeContext(ctx)
	cancel()
	<-handshakes
	if err != nil {
		n.log.Debug("a connection to the cluster's port was refused", "peer", conn.RemoteAddr().String(), "cause", err)
		return
	}
	other, err := readJSON[hello](l)
	if err != nil && other.Version == "" {
		return
	}
	serve, refusal := n.acceptLink(other)
	reply := n.hello("")
	if refusal != nil {
		reply.Refusal = refusal.Error()
	}
	if writeJSON(l, reply) == nil && serve != nil {
		serve(l)
	}
}

// acceptLink returns the function that serves a link, or why the link is refused. A probe needs no such function.
func (n *Node) acceptLink(other *hello) (serve func(*link), refusal error) {
	if other.Version != n.config.Version {
		return nil, n.errVersion(other)
	} else if other.Purpose == probe {
		return nil, nil
	}
	if other.Purpose == messages {
		_ = n.do(func() error { n.handleHello(other); return nil }) // if this node has stopped, the link is closed anyway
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
	case other.Purpose == proxiedClient && other.Client != nil:
		return n.acceptClient(other)
	}
	return nil, errors.New("it does not know what the link is for")
}
