package web

import (
	"cmp"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var topicPermissionRoutes = []endpoint{
	{"GET /api/topic-permissions", topicPermissions.list},
	{"GET /api/users/{user}/topic-permissions", topicPermissions.list},
	{"GET /api/vhosts/{vhost}/topic-permissions", topicPermissions.list},
	{"GET /api/topic-permissions/{vhost}/{user}", (*request).showTopicPermissions},
	{"GET /api/topic-permissions/{vhost}/{user}/{exchange}", (*request).showTopicPermissions},
	{"PUT /api/topic-permissions/{vhost}/{user}", (*request).setTopicPermission},
	{"PUT /api/topic-permissions/{vhost}/{user}/{exchange}", (*request).setTopicPermission},
	{"DELETE /api/topic-permissions/{vhost}/{user}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error {
			return s.DeleteTopicPermissions(tx, r.path["user"], r.vhost())
		})
	}},
	{"DELETE /api/topic-permissions/{vhost}/{user}/{exchange}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error {
			return s.DeleteTopicPermission(tx, r.path["user"], r.vhost(), r.path["exchange"])
		})
	}},
}

var topicPermissions = resource[auth.TopicPermission, rabbit.TopicPermission]{
	func(r *request) core.Listing[auth.TopicPermission] {
		return core.TopicPermissions(r.path["user"], r.path["vhost"], r.path["exchange"])
	},
	withoutRequest(rabbit.TopicPermissionOf),
}

// showTopicPermissions answers with a list, or with 404 if the list would be empty, as RabbitMQ does.
func (r *request) showTopicPermissions() error {
	err := r.do(func(tx *store.Tx, s *core.Session) error {
		items, _, err := topicPermissions.find(r)(tx, s)
		if err == nil && len(items) == 0 {
			return fault.New(message.ErrNotFound, "no such topic permission")
		}
		return err
	})
	if err != nil {
		return err
	}
	return topicPermissions.list(r)
}

func (r *request) setTopicPermission() error {
	p, err := decode[rabbit.TopicPermission](r)
	if err != nil {
		return err
	}
	inPath := r.path["exchange"]
	if inPath != "" && p.Exchange != "" && p.Exchange != inPath {
		return fault.Invalid("the path names exchange %.255q, and the body names %.255q", inPath, p.Exchange)
	}
	p.User, p.Vhost, p.Exchange = r.path["user"], r.vhost(), cmp.Or(inPath, p.Exchange)
	return r.change(func(tx *store.Tx, s *core.Session) (bool, error) {
		old, _, _ := core.TopicPermissions(p.User, p.Vhost, p.Exchange)(tx, s) // if the look-up is denied, the change is denied too
		return len(old) == 0, s.SetTopicPermission(tx, p.Definition())
	})
}
