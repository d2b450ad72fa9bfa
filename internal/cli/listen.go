package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
)

// address is where to listen for one protocol.
type address struct {
	protocol
	network, where string
}

// listenAddresses checks the listeners' flags, before anything is opened.
func listenAddresses(c *cli.Context) (all []address, err error) {
	for _, p := range protocols {
		text := c.String(p.name)
		if text == "off" || c.Bool("stdio") && !c.IsSet(p.name) {
			continue
		}
		if path, ok := strings.CutPrefix(text, "unix:"); ok || strings.Contains(text, "/") && !strings.Contains(text, "://") {
			all = append(all, address{p, "unix", path})
			continue
		}
		tcp, err := net.ResolveTCPAddr("tcp", text)
		if err != nil || text == "" {
			return nil, usagef("--%s: %q is not host:port, unix:PATH or off", p.name, text)
		}
		if !tcp.IP.IsLoopback() {
			return nil, fmt.Errorf("--%s: %s can be reached from other machines, and only clients on this one are let in; use 127.0.0.1:%d", p.name, text, tcp.Port)
		}
		all = append(all, address{p, "tcp", tcp.String()})
	}
	return all, nil
}

// endpoint is an open listener, and the protocol that is spoken on it.
type endpoint struct {
	protocol
	listener net.Listener
}

// listen opens the listeners. It needs no broker.
func (s *settings) listen() (all []endpoint, err error) {
	for _, a := range s.addresses {
		listener, err := a.listen()
		if err != nil && s.flags.IsSet(a.name) {
			for _, e := range all {
				_ = e.listener.Close()
			}
			return nil, fmt.Errorf("--%s: %w", a.name, err)
		} else if err != nil {
			s.log.Warn("not listening, since the default port is taken", "protocol", a.name, "cause", err)
			continue
		}
		s.log.Info("listening", "protocol", a.name, "address", listener.Addr().String())
		all = append(all, endpoint{a.protocol, listener})
	}
	return all, nil
}

func (a address) listen() (net.Listener, error) {
	if a.network == "unix" {
		removeStaleSocket(a.where)
	}
	return net.Listen(a.network, a.where)
}

// removeStaleSocket removes a socket that a killed server left, and nothing else.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // if it stays, listening says so
	}
}
