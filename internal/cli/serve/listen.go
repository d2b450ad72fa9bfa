package serve

import (
	"crypto/tls"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/cli/shell"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/store/lock"
)

// address is where to listen for one protocol.
type address struct {
	protocol
	secure         bool
	network, where string
	// inherited is set for a socket that a service manager has opened already.
	inherited net.Listener
}

// allListeners returns an address for each protocol without and with TLS. Their network and location are not set.
func allListeners() (all []address) {
	for _, p := range protocols {
		all = append(all, address{protocol: p}, address{protocol: p, secure: true})
	}
	return all
}

// flag returns the name of the address's flag. A socket that a service manager passes has the same name.
func (a address) flag() string {
	if a.secure {
		return a.name + "-tls"
	}
	return a.name
}

// usual returns the address that "on" stands for.
func (a address) usual() string {
	port := a.port
	if a.secure {
		port = a.tlsPort
	}
	return "127.0.0.1:" + strconv.Itoa(port)
}

func listenFlags() (flags []cli.Flag) {
	for _, a := range allListeners() {
		flag := &cli.StringFlag{Name: a.flag(), Value: "off", Usage: "`ADDR` for " + a.usage}
		if a.secure {
			flag.Category = tlsCategory
			flag.Usage += ", over TLS"
		}
		if a.onByDefault && !a.secure {
			flag.Value = a.usual()
		} else {
			flag.Usage += "; on is " + a.usual()
		}
		flags = append(flags, flag)
	}
	return flags
}

// addressText returns the value of an address's flag, with the usual address in place of "on".
func (s *settings) addressText(a address) string {
	if text := s.flags.String(a.flag()); text != "on" {
		return text
	}
	return a.usual()
}

// listenAddresses returns where to listen: on the passed sockets, and where the flags say. It opens no new socket.
func (s *settings) listenAddresses() ([]address, error) {
	c := s.flags
	all, err := s.inheritedAddresses()
	if err != nil {
		return nil, err
	}
	onlyIfAsked := c.Bool("stdio") || len(all) > 0
	for _, a := range allListeners() {
		text := s.addressText(a)
		passed := slices.ContainsFunc(all, func(other address) bool { return other.flag() == a.flag() })
		if text == "off" || passed || onlyIfAsked && !c.IsSet(a.flag()) {
			continue
		}
		if a.network, a.where, err = parseAddress(text); err != nil {
			return nil, shell.Usagef("--%s: %w", a.flag(), err)
		}
		all = append(all, a)
	}
	return all, nil
}

func parseAddress(text string) (network, where string, err error) {
	path, unix := strings.CutPrefix(text, "unix:")
	if unix && strings.HasPrefix(path, "@") {
		return "", "", fmt.Errorf("%q is an abstract socket, which cannot be kept private; give a path", text)
	}
	barePath := strings.Contains(text, "/") && !strings.Contains(text, "://")
	if unix && path != "" || barePath {
		return "unix", path, nil
	}
	tcp, err := net.ResolveTCPAddr("tcp", text)
	if err != nil || text == "" || strings.HasSuffix(text, ":") {
		return "", "", fmt.Errorf("%q is not host:port, unix:PATH, on or off", text)
	} else if tcp.IP.To4() != nil {
		return "tcp4", tcp.String(), nil // with "tcp", 0.0.0.0 would listen on IPv6 too
	}
	return "tcp", tcp.String(), nil
}

// exposed reports whether other machines could reach the address.
func (a address) exposed() bool {
	at, err := netip.ParseAddrPort(a.where)
	return a.network != "unix" && (err != nil || !at.Addr().Unmap().IsLoopback())
}

func (s *settings) isExposed() bool { return slices.ContainsFunc(s.addresses, address.exposed) }

// checkExposure refuses a listener that other machines could reach while there is no user to log in as.
func (s *settings) checkExposure(hasUsers bool) error {
	for _, a := range s.addresses {
		if !a.exposed() {
			continue
		}
		if !hasUsers {
			subject := "--" + a.flag() + ":"
			if a.inherited != nil {
				subject = "the passed socket"
			}
			return fmt.Errorf("%s %s can be reached from other machines, and there is no user yet; add one with "+
				"'coney user add NAME --admin --db %s', or listen on 127.0.0.1", subject, a.where, s.flags.String("db"))
		}
		if !a.secure {
			s.log.Warn("passwords and messages cross the network unencrypted", "listener", a.name, "at", a.where, "instead", "--"+a.name+"-tls")
		}
	}
	return nil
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
		if err != nil && s.flags.IsSet(a.flag()) {
			for _, e := range all {
				_ = e.listener.Close()
			}
			return nil, fmt.Errorf("--%s: %w", a.flag(), err)
		} else if err != nil {
			s.log.Warn("not listening, since the default port is taken", "protocol", a.name, "cause", err)
			continue
		}
		s.log.Info("listening", "protocol", a.flag(), "address", listener.Addr().String())
		if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
			s.listeners = append(s.listeners, core.ListenAddress{Protocol: a.flag(), Address: tcp.AddrPort()})
		}
		listener = s.idle.watch(listener)
		if a.secure {
			listener = tls.NewListener(listener, s.tls)
		}
		all = append(all, endpoint{a.protocol, listener})
	}
	return all, nil
}

func (a address) listen() (net.Listener, error) {
	switch {
	case a.inherited != nil:
		return a.inherited, nil
	case a.network == "unix":
		removeStaleSocket(a.where)
		listener, err := listenPrivately(a.where)
		if portable.IsMissingSocketType(err) {
			return nil, lock.ErrNoSockets
		}
		return listener, err
	}
	return net.Listen(a.network, a.where)
}

// removeStaleSocket removes a socket file that a killed server has left. It leaves any other file, and a socket in use.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
	} else if portable.IsRefused(err) {
		_ = os.Remove(path) // if this fails, listening fails too and reports it
	}
}
