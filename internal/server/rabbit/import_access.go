package rabbit

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/route"
)

// This file imports vhosts, users and their permissions.

// nameOf reads the name of an item that must have one, and labels the item.
func nameOf(it *item, kind string) string {
	name := it.text("name")
	it.label = fmt.Sprintf("%s %.255q", kind, name)
	if it.get("name") == "" {
		it.fail(fault.Invalid("it has no name"))
	}
	return name
}

// leaveOut skips an item, and with it all that refers to the item.
func (in *Import) leaveOut(it *item, key named, why error) {
	in.missing[key] = true
	in.skip("%s: %v", it.label, why)
}

func (in *Import) addVhost(it *item) {
	v := core.VhostDefinition{Name: nameOf(it, "vhost")}
	if err := codec.CheckName("vhost", v.Name); err != nil {
		in.leaveOut(it, named{kind: "vhost", name: v.Name}, err)
		return
	}
	metadata := newItem(it.get("metadata"))
	v.DefaultQueueType = shortType(metadata.text("default_queue_type"))
	it.fail(v.Check())
	// adopt takes an option unless the vhost cannot have it.
	adopt := func(what string, with core.VhostOptions) {
		if err := with.Check(); err != nil {
			in.skip("the %s of %s: %v", what, it.label, err)
		} else {
			v.VhostOptions = with
		}
	}
	if v.DefaultQueueType == "" {
		adopt("default queue type", core.VhostOptions{DefaultQueueType: shortType(it.get("default_queue_type").Text())})
		in.looseTypes[v.Name] = v.DefaultQueueType
	}
	description, tags := cmp.Or(metadata.get("description"), it.get("description")).Text(), metadata.tags()
	if metadata.get("tags") == "" {
		tags = it.tags()
	}
	adopt("description", core.VhostOptions{DefaultQueueType: v.DefaultQueueType, Description: strings.Clone(description)})
	adopt("tags", core.VhostOptions{DefaultQueueType: v.DefaultQueueType, Description: v.Description, Tags: tags})
	it.fail(metadata.err)
	if limits := it.get("limits"); !isEmpty(limits) {
		in.skip("the limits of %s: %s", it.label, describeLimits(limits))
	}
	if in.flag(metadata, "protected_from_deletion", false) {
		in.skip("the protection of %s from deletion", it.label)
	}
	if in.flag(it, "tracing", false) {
		in.skip("the tracing of %s", it.label)
	}
	in.Vhosts = append(in.Vhosts, v)
}

func (in *Import) addUser(it *item) {
	u := core.UserDefinition{Account: auth.Account{Name: nameOf(it, "user")}}
	if err := u.Check(); err != nil {
		in.leaveOut(it, named{kind: "user", name: u.Name}, err)
		return
	}
	tags := it.tags()
	if it.get("tags") == "" && in.flag(it, "administrator", false) { // as it was written before there were tags
		tags = Tags{auth.AdminTag}
	}
	for _, tag := range tags {
		if err := (auth.Account{Name: u.Name, Tags: append(slices.Clip(u.Tags), tag)}).Check(); err != nil {
			in.skip("the tag %.64q of %s: %v", tag, it.label, err)
		} else {
			u.Tags = append(u.Tags, tag)
		}
	}
	u.Origin = it.text("origin")
	if err := readPassword(it, &u); err != nil {
		in.skip("the password of %s, who cannot log in until one is set: %v", it.label, err)
	}
	if limits := it.get("limits"); !isEmpty(limits) {
		in.skip("the limits of %s: %s", it.label, describeLimits(limits))
	}
	in.Users = append(in.Users, u)
	user := member{"user", it.get("name")}
	for vhost, rights := range it.get("permissions").Members() {
		own := newItem(rights)
		own.members = slices.Insert(own.members, 0, user, member{"vhost", jsonx.Raw(jsonx.AppendString(nil, vhost))})
		in.addPermission(own)
		it.fail(own.err)
	}
}

// readPassword gives a user its password or its hash, or says why that cannot be used.
func readPassword(it *item, u *core.UserDefinition) (unusable error) {
	plain, encoded := it.text("password"), strings.Join(strings.Fields(it.text("password_hash")), "")
	switch _, err := base64.StdEncoding.DecodeString(encoded); {
	case plain != "" && encoded != "":
		it.fail(errTwoPasswords)
	case err != nil:
		it.fail(fault.Invalid("the password hash is malformed: it is not in base64"))
	case len(plain) > password.MaxBytes:
		return fault.Invalid("it is longer than %d bytes", password.MaxBytes)
	case plain != "":
		u.Password = core.NewSecret(plain)
	default:
		hash, err := password.FromRabbitMQ(it.get("hashing_algorithm").Text(), encoded)
		if err != nil {
			return err
		}
		u.Hash = hash
	}
	return nil
}

// patternUse is a pattern, and whether it is for routing keys.
type patternUse struct {
	text    string
	forKeys bool
}

// checkPattern says why a pattern cannot be used. A pattern that is not a regular expression at all also fails the item.
func (in *Import) checkPattern(it *item, use patternUse) error {
	err, checked := in.patterns[use]
	if !checked {
		err = route.CheckPattern(use.text, use.forKeys)
		in.patterns[use] = err
	}
	if errors.Is(err, route.ErrMalformed) {
		it.fail(err)
	}
	return err
}

// right reads the pattern of one right. If that cannot be used, it returns the empty pattern, which allows nothing.
func (in *Import) right(it *item, name string, forKeys bool) string {
	pattern := it.text(name)
	if err := in.checkPattern(it, patternUse{pattern, forKeys}); err != nil {
		in.skip("the %s pattern in %s, so that right allows nothing: %v", name, it.label, err)
		return ""
	}
	return pattern
}

// grantee labels a permission and returns its user and vhost. It skips a permission of which either was skipped.
func (in *Import) grantee(it *item, what string) (user, vhost string, ok bool) {
	user = it.text("user")
	vhost, ok = in.place(it, fmt.Sprintf("%s of %.255q", what, user))
	if ok && in.missing[named{kind: "user", name: user}] {
		in.skip("%s, whose user was skipped", it.label)
		return user, vhost, false
	}
	return user, vhost, ok
}

func (in *Import) addPermission(it *item) {
	if user, vhost, ok := in.grantee(it, "the permissions"); ok {
		rights := auth.Rights{Configure: in.right(it, "configure", false), Write: in.right(it, "write", false), Read: in.right(it, "read", false)}
		in.Permissions = append(in.Permissions, auth.Permission{User: user, Vhost: vhost, Rights: rights})
	}
}

// addTopicPermission skips only a permission that limits nothing, since a user without one may use every key.
func (in *Import) addTopicPermission(it *item) {
	p := auth.TopicPermission{Exchange: it.text("exchange")}
	var ok bool
	if p.User, p.Vhost, ok = in.grantee(it, "the topic permission"); !ok {
		return
	}
	it.label += fmt.Sprintf(" on %.255q", p.Exchange)
	if p.IsOnDefaultExchange() {
		in.skip("%s: on the default exchange it has no effect in RabbitMQ either", it.label)
	} else if err := codec.CheckName("exchange", p.Exchange); err != nil {
		in.skip("%s: %v", it.label, err)
	} else {
		p.Write, p.Read = in.right(it, "write", true), in.right(it, "read", true)
		in.TopicPermissions = append(in.TopicPermissions, p)
	}
}

// noteAdministrators reports each administrator whom the permissions limit in RabbitMQ, since they do not here.
// Having no permissions in a vhost is such a limit too, unless a file that was written by hand gives the user none at all.
func (in *Import) noteAdministrators(isFromRabbitMQ bool) {
	allowsAll := func(pattern string) bool { return pattern == ".*" || pattern == "^.*" || pattern == "^.*$" }
	limited, entered := map[string]bool{}, map[string]int{}
	for _, p := range in.Permissions {
		entered[p.User]++
		if !allowsAll(p.Configure) || !allowsAll(p.Write) || !allowsAll(p.Read) {
			limited[p.User] = true
		}
	}
	for _, u := range in.Users {
		isKeptOut := (isFromRabbitMQ || entered[u.Name] > 0) && entered[u.Name] < len(in.Vhosts)
		if slices.Contains(u.Tags, auth.AdminTag) && (limited[u.Name] || isKeptOut) {
			in.skip("the limits that permissions put on %.255q: here an administrator has all rights in every vhost", u.Name)
		}
	}
}
