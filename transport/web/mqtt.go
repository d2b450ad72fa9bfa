package web

var mqttRoutes = []endpoint{
	{"GET /api/mqtt/sessions/{vhost}", verb("SESSIONS")},
	{"GET /api/mqtt/sessions/{vhost}/{client-id}", verb("SHOW-SESSION")},
	{"GET /api/mqtt/sessions/{vhost}/{client-id}/subscriptions", verb("SUBSCRIPTIONS")},
	{"DELETE /api/mqtt/sessions/{vhost}/{client-id}", verb("DELETE-SESSION")},
	{"GET /api/mqtt/retained/{vhost}", verb("RETAINED")},
	{"DELETE /api/mqtt/retained/{vhost}/{filter}", verb("DELETE-RETAINED")},
}
