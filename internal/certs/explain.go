package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"
)

// The texts of two TLS alerts. Package tls does not export the type of an alert that a connection has received.
const (
	alertExpired = "tls: expired certificate"
	alertBad     = "tls: bad certificate"
)

// explained is a TLS error in plain words. Its text stays the same for a day, so that repeats can be recognised.
type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// Explain wraps a client's TLS error, so that it says whose certificate has expired or is not valid yet. It returns any
// other error, and nil, unchanged.
//
// Since TLS 1.3, a server refuses a client's certificate after the client's handshake has ended, so the error of the
// first read needs explaining too. That error does not say which certificate was refused: [Files.Explain] adds this.
// For a server's errors, see [HandshakeLog].
func Explain(err error) error { return explain(err, "client", "server", nil) }

// Explain is the package's [Explain] for a client that uses these files. It also names the client's own certificate.
func (f Files) Explain(err error) error {
	if receivedAlert(err) == "" {
		return Explain(err)
	}
	return explain(err, "client", "server", f.ownChain())
}

// ownChain returns this side's certificate and its chain, or nil if there is none that can be read.
func (f Files) ownChain() []*x509.Certificate {
	c, err := f.read()
	if err != nil {
		return nil
	}
	_, own, err := f.parse(c)
	if err != nil || own == nil {
		return nil
	}
	return chainOf(&own[0])
}

func chainOf(pair *tls.Certificate) []*x509.Certificate {
	var chain []*x509.Certificate
	for _, der := range pair.Certificate {
		if certificate, err := x509.ParseCertificate(der); err == nil {
			chain = append(chain, certificate)
		}
	}
	return chain
}

// explain explains an error to one side of a connection. self and peer are "client" and "server", in either order. own
// is the chain that self presents, or nil if that is not known.
func explain(err error, self, peer string, own []*x509.Certificate) error {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return &explained{peerOutOfDate(err, invalid.Cert, peer), err}
	}
	alert := receivedAlert(err)
	if alert == "" {
		return err
	}
	// The alert is no guide here. Go's client, for one, sends "bad certificate" whatever is wrong.
	if problem := chainOutOfDate(own, "this "+self); problem != "" {
		return &explained{fmt.Sprintf("the %s refused the connection (%s): %s", peer, alert, problem), err}
	}
	var text string
	switch {
	case alert == alertExpired && own != nil:
		text = fmt.Sprintf("the %s says that this %s's certificate %s has expired or is not valid yet, but it is valid from %s to %s: "+
			"the %[1]s's clock may be wrong, or the authority's certificate may have expired",
			peer, self, subject(own[0]), stamp(own[0].NotBefore), stamp(own[0].NotAfter))
	case alert == alertExpired:
		text = fmt.Sprintf("the %s says that this %s's certificate has expired or is not valid yet: renew it, or set the %[1]s's clock if that is wrong", peer, self)
	case alert == alertBad && own != nil && self == "server":
		text = fmt.Sprintf("the client refused this server's certificate %s (%s), which has not expired: "+
			"the client may not trust its authority, may expect another name, or may have a wrong clock", subject(own[0]), alert)
	default:
		return err
	}
	if _, done := errors.AsType[*explained](err); done && own == nil {
		return err // the earlier explanation knew at least as much
	}
	return &explained{text, err}
}

// receivedAlert returns the text of the TLS alert that the other side has sent, or "".
func receivedAlert(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error()
	}
	return ""
}

// peerOutOfDate describes a certificate of the other side's chain that this side has refused for its dates.
func peerOutOfDate(err error, refused *x509.Certificate, peer string) string {
	isLeaf := true
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(failure.UnverifiedCertificates) > 0 {
		isLeaf = failure.UnverifiedCertificates[0].Equal(refused)
	}
	if problem := outOfDate(refused, "the "+peer, isLeaf); problem != "" {
		return problem
	}
	// The verifiers of macOS and Windows report the leaf, whichever certificate of the chain is at fault.
	return fmt.Sprintf("a certificate in the chain of the %s's certificate %s has expired or is not valid yet", peer, subject(refused))
}

// chainOutOfDate is outOfDate for the first certificate of a chain that is not valid now.
func chainOutOfDate(chain []*x509.Certificate, owner string) string {
	for i, certificate := range chain {
		if problem := outOfDate(certificate, owner, i == 0); problem != "" {
			return problem
		}
	}
	return ""
}

// outOfDate says why a certificate is not valid by this machine's clock, and what to do. It returns "" for a valid one.
func outOfDate(c *x509.Certificate, owner string, isLeaf bool) string {
	name := fmt.Sprintf("%s's certificate %s", owner, subject(c))
	if !isLeaf {
		name = fmt.Sprintf("the certificate of %s's authority %s", owner, subject(c))
	}
	now := time.Now()
	today := now.UTC().Format(time.DateOnly)
	switch {
	case now.After(c.NotAfter):
		return fmt.Sprintf("%s expired at %s: renew it, or set this machine's clock if today is not %s", name, stamp(c.NotAfter), today)
	case now.Before(c.NotBefore):
		return fmt.Sprintf("%s is not valid until %s: this machine's clock, by which today is %s, may be wrong", name, stamp(c.NotBefore), today)
	}
	return ""
}

// subject is quoted and cut short, because dates are checked before signatures, so anyone may have written it.
func subject(c *x509.Certificate) string {
	name := c.Subject.String()
	if name == "" && len(c.DNSNames) > 0 {
		name = c.DNSNames[0]
	}
	return fmt.Sprintf("%.200q", name)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
