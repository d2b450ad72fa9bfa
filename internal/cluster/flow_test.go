//go:build unix

package cluster_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/internal/test/streamtest"
)

// throughAnyNode connects to a founder, and hangs up when the work or the context ends.
func (s *site) throughAnyNode(ctx context.Context, protocol string, work func(net.Conn) error) error {
	socket, err := s.nodes[founders[rand.N(len(founders))]].dial(protocol)
	if err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	err = work(socket)
	if errors.Is(err, mqtttest.ErrBrokenPromise) || errors.Is(err, streamtest.ErrBrokenPromise) {
		s.Error(err)
		return nil
	}
	return err
}

// keepVisiting works through one node after another, for a random time each, until the context ends.
func (s *site) keepVisiting(ctx context.Context, protocol string, work func(context.Context, net.Conn) error) {
	for ; ctx.Err() == nil && !s.Failed(); time.Sleep(50 * time.Millisecond) {
		visit, leave := context.WithTimeout(ctx, rand.N(clientTimeout))
		_ = s.throughAnyNode(visit, protocol, func(socket net.Conn) error { return work(visit, socket) })
		leave()
	}
}

// finishFlow brings one end of a flow to a count.
func (s *site) finishFlow(protocol string, connect func(net.Conn) error, work func(count int) error, count int) {
	s.eventually("the flow over "+protocol+" to end", func() error {
		return s.throughAnyNode(s.Context(), protocol, func(socket net.Conn) error {
			if err := connect(socket); err != nil {
				return err
			}
			return work(count)
		})
	})
}
