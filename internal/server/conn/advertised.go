package conn

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
)

// Advertised has the addresses at which clients are told to find the broker, without and with TLS. Each is a host, a
// host and a port, or empty. What is left out is taken from the address that the client has connected to.
type Advertised struct{ Plain, Secure string }

// Address returns the host and port for one client. Any TLS handshake must be complete.
func (a Advertised) Address(socket net.Conn) (host string, port int) {
	if proxied, ok := socket.(interface{ Advertised() (string, int) }); ok {
		return proxied.Advertised() // each node of a cluster advertises itself
	}
	host, chosen := "localhost", a.Plain
	if local, ok := socket.LocalAddr().(*net.TCPAddr); ok {
		host, port = local.IP.String(), local.Port
	}
	if secure, ok := socket.(*tls.Conn); ok {
		// The name that the client has asked for is the one that the certificate is for.
		host, chosen = cmp.Or(fmt.Sprintf("%.255s", secure.ConnectionState().ServerName), host), a.Secure
	}
	chosenHost, chosenPort, _ := splitAdvertised(chosen) // see Check
	return cmp.Or(chosenHost, host), cmp.Or(chosenPort, port)
}

// Check says why an address cannot be advertised, or returns nil.
func (a Advertised) Check() error {
	_, _, plainErr := splitAdvertised(a.Plain)
	_, _, secureErr := splitAdvertised(a.Secure)
	return cmp.Or(plainErr, secureErr)
}

func splitAdvertised(address string) (host string, port int, err error) {
	parsed, err := url.Parse("//" + address)
	if err == nil && parsed.Port() != "" {
		var number uint64
		number, err = strconv.ParseUint(parsed.Port(), 10, 16)
		port = int(number)
	}
	isBareIPv6 := strings.Count(address, ":") > 1 && !strings.HasPrefix(address, "[")
	if err != nil || parsed.Host != address || isBareIPv6 || len(address) > 255 {
		return "", 0, fault.Invalid("the advertised address %.64q is not HOST or HOST:PORT", address)
	}
	return parsed.Hostname(), port, nil
}
