package core

import (
	"cmp"
	"context"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
)

var provisioner = Peer{Protocol: "definitions", Address: "file", Local: true, Privileged: true}

// Provision imports definitions with all rights, and waits until their policies apply. It is for definitions that are
// applied again and again, so it does not rewrite what the file has already.
func (b *Broker) Provision(ctx context.Context, given *Definitions) error {
	all := *given
	all.Users, all.Skipped = slices.Clone(all.Users), nil
	for i := range all.Users {
		if err := b.keepHash(ctx, &all.Users[i]); err != nil {
			return err
		}
	}
	var trimmed, imported bool
	return b.Call(ctx, provisioner, DefaultVhost, func(tx *store.Tx, s *Session) error {
		if !trimmed {
			b.leaveOutUnchanged(&all)
			trimmed = true
		}
		if !imported {
			if err := s.Import(tx, &all, false); err != nil {
				return err
			}
			imported = true
			for _, what := range all.Skipped {
				tx.Log.Warn("skipped a definition", "what", what)
			}
		}
		return s.AwaitPolicies()
	})
}

// IsBlank reports whether the file has never had a user, and has no queue, stream or list.
func (b *Broker) IsBlank(ctx context.Context) (bool, error) {
	found := make(chan bool, 1)
	err := b.Do(ctx, func(*store.Tx) error {
		found <- len(b.destinations) == 0 && !b.users.LoginRequired()
		return nil
	})
	return err == nil && <-found, err
}

// keepHash replaces a password with the user's stored hash if the two match. A new hash would differ by its salt.
func (b *Broker) keepHash(ctx context.Context, u *UserDefinition) error {
	if u.Password == nil {
		return nil
	}
	attempt := NewSecret(u.Password.text)
	u.Password = NewSecret(u.Password.text) // a Secret serves one operation
	return b.Call(ctx, provisioner, DefaultVhost, func(_ *store.Tx, s *Session) error {
		stored := b.users.ByName(u.Name)
		if stored == nil || stored.Password == nil {
			return nil
		}
		// The check is counted under no user's name, so that a changed password does not delay that user's next login.
		err := s.checkPassword("\x00"+u.Name, stored, attempt)
		if AsNotYet(err) != nil {
			return err
		}
		if err == nil {
			u.Hash, u.Password = stored.Hash, nil
		}
		return nil
	})
}

// leaveOutUnchanged removes the definitions that an import would replace with the same again.
func (b *Broker) leaveOutUnchanged(all *Definitions) {
	orHome := func(vhost string) string { return cmp.Or(vhost, DefaultVhost) }
	all.Users = changed(all.Users, func(u UserDefinition) [3]string { return [3]string{u.Name} }, func(u UserDefinition) bool {
		old := b.users.ByName(u.Name)
		if old == nil || u.Password != nil {
			return false
		}
		return old.Hash == u.Hash && slices.Equal(old.Tags, u.DistinctTags()) && (u.Origin == "" || u.Origin == old.Origin)
	})
	all.Permissions = changed(all.Permissions, func(p auth.Permission) [3]string { return [3]string{p.User, orHome(p.Vhost)} }, func(p auth.Permission) bool {
		u := b.users.ByName(p.User)
		return u != nil && u.GrantIn(orHome(p.Vhost)) != nil && u.GrantIn(orHome(p.Vhost)).Rights == p.Rights
	})
	topicOf := func(p auth.TopicPermission) [3]string { return [3]string{p.User, orHome(p.Vhost), p.Exchange} }
	all.TopicPermissions = changed(all.TopicPermissions, topicOf, func(p auth.TopicPermission) bool {
		u := b.users.ByName(p.User)
		if u == nil {
			return false
		}
		old := u.TopicGrant(orHome(p.Vhost), p.Exchange)
		return old != nil && old.TopicRights == p.TopicRights
	})
	all.Policies = changed(all.Policies, func(p PolicyDefinition) [3]string { return [3]string{p.Name, orHome(p.Vhost)} }, func(p PolicyDefinition) bool {
		v := b.vhosts[orHome(p.Vhost)]
		p.ApplyTo = cmp.Or(p.ApplyTo, ApplyToAll)
		return v != nil && v.policies.named[p.Name] != nil && v.policies.named[p.Name].equal(&p.Policy)
	})
}

// changed returns a copy of the definitions without those that are stored already. Of several with one name, the last
// one decides, as in an import.
func changed[T any](all []T, name func(T) [3]string, isStored func(T) bool) []T {
	stored := map[[3]string]bool{}
	for _, d := range all {
		stored[name(d)] = isStored(d)
	}
	return slices.DeleteFunc(slices.Clone(all), func(d T) bool { return stored[name(d)] })
}

// HasRoom reports whether the file would take a small message now.
func (b *Broker) HasRoom(ctx context.Context) bool {
	return b.Do(ctx, func(tx *store.Tx) error { return tx.Room(1, 0) }) == nil
}
