// The console's sections, in the order of the navigation.
import { clusterPage } from "./pages/cluster.js";
import { connectionsPage } from "./pages/connections.js";
import { devicesPage } from "./pages/devices.js";
import { forwardingPage } from "./pages/forwarding.js";
import { listPage } from "./pages/list.js";
import { mqttPage, sessionPage } from "./pages/mqtt.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { queuePage } from "./pages/queue.js";
import { listsPage, queuesPage } from "./pages/queues.js";
import { exchangePage, routingPage } from "./pages/routing.js";
import { schedulesPage } from "./pages/schedules.js";
import { sqlPage } from "./pages/sql.js";
import { streamPage } from "./pages/stream.js";
import { streamsPage } from "./pages/streams.js";
import { superStreamPage } from "./pages/superstream.js";
import { usersPage } from "./pages/users.js";
import { vhostsPage } from "./pages/vhosts.js";
import { hasTag, mayAdminister, mayChange, session } from "./session.js";

const isAdmin = () => session.who.admin;

// `all` makes the page at #/SECTION, and `one` the page at #/SECTION/NAME. `manual` is a page of docs/.
// A section with `wholeBroker` does not depend on the vhost. One with `under` has no link of its own in the navigation.
export const sections = {
  "": { title: "Overview", icon: "overview", manual: "console.md", all: overviewPage, wholeBroker: true },
  queues: { title: "Queues", icon: "queue", manual: "queues.md", all: queuesPage, one: queuePage },
  streams: { title: "Streams", icon: "stream", manual: "streams.md", all: streamsPage, one: streamPage },
  "super-streams": { title: "Streams", under: "streams", manual: "streams.md#super-streams", one: superStreamPage },
  lists: { title: "Lists", icon: "list", manual: "redis.md", all: listsPage, one: listPage },
  routing: { title: "Routing", icon: "exchange", manual: "routing.md", all: routingPage, one: exchangePage },
  policies: { title: "Policies", icon: "policy", manual: "policies.md", all: policiesPage, shown: () => isAdmin() || hasTag("policymaker") },
  schedules: { title: "Schedules", icon: "schedule", manual: "jobs.md#schedules", all: schedulesPage },
  devices: { title: "Devices", icon: "device", manual: "hub.md", all: devicesPage },
  forwarding: { title: "Forwarding", icon: "forward", manual: "forwarding.md", all: forwardingPage, shown: isAdmin },
  mqtt: { title: "MQTT", icon: "mqtt", manual: "mqtt.md", all: mqttPage, one: sessionPage },
  connections: { title: "Connections", icon: "connection", manual: "monitoring.md", all: connectionsPage, wholeBroker: true, shown: mayChange },
  users: { title: "Users", icon: "user", manual: "access.md", all: usersPage, wholeBroker: true, shown: mayAdminister },
  vhosts: { title: "Vhosts", icon: "vhost", manual: "amqp.md#vhosts", all: vhostsPage, wholeBroker: true, shown: mayAdminister },
  sql: { title: "SQL", icon: "sql", manual: "file-format.md", all: sqlPage, wholeBroker: true, shown: isAdmin },
  cluster: { title: "Cluster", icon: "cluster", manual: "cluster.md", all: clusterPage, wholeBroker: true, shown: () => session.nodes.length > 0 },
};
