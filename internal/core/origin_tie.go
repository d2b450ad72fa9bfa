package core

// claim is filled in by the first put of a tied user.
type claim struct{}

// TiedOrigin returns the origin that the session's user is tied to, or "".
func (s *Session) TiedOrigin() string {
	if u := s.account(); u != nil {
		return u.Origin
	}
	return ""
}

// permitOrigin refuses an origin's name if the session's user is tied to another.
func (s *Session) permitOrigin(name string) error {
	if tied := s.TiedOrigin(); tied != "" && tied != name {
		return s.refusal("is tied to the origin %q, and may not write as %.255q", tied, name)
	}
	return nil
}
