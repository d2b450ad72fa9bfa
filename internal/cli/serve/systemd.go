package serve

import (
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/coney/coney/internal/cli/shell"
)

// inheritedAddresses returns the sockets that a service manager has opened for this process.
func (s *settings) inheritedAddresses() (all []address, err error) {
	for _, file := range activation.Files(true) {
		listener, err := net.FileListener(file)
		err = errors.Join(err, file.Close())
		if err != nil || !isListening(listener) {
			return nil, shell.Usagef("the passed socket %q is not a listening stream socket: its unit needs ListenStream= and Accept=no", file.Name())
		}
		a, err := s.identify(file, listener.Addr())
		if err != nil {
			return nil, err
		}
		a.inherited, a.network, a.where = listener, listener.Addr().Network(), listener.Addr().String()
		all = append(all, a)
	}
	return all, nil
}

// identify finds a passed socket's protocol by the socket's name, or else by the flag that has its port or path.
func (s *settings) identify(file *os.File, at net.Addr) (address, error) {
	known := allListeners()
	i := slices.IndexFunc(known, func(a address) bool { return a.flag() == file.Name() })
	if i < 0 {
		i = slices.IndexFunc(known, func(a address) bool {
			if tcp, ok := at.(*net.TCPAddr); ok {
				return strings.HasSuffix(s.addressText(a), ":"+strconv.Itoa(tcp.Port))
			}
			return s.addressText(a) == "unix:"+at.String()
		})
	}
	if i >= 0 {
		return known[i], nil
	}
	var names []string
	for _, a := range known {
		names = append(names, a.flag())
	}
	return address{}, shell.Usagef("the passed socket %q at %s has no protocol: set FileDescriptorName= to one of %s",
		file.Name(), at, strings.Join(names, ", "))
}

// notify tells a service manager, if there is one, what state the server is in.
func (s *settings) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		s.log.Warn("cannot notify the service manager", "cause", err)
	}
}
