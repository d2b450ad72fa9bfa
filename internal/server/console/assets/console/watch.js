// Keeps what the console knows about the whole broker and its own user up to date.
import { brokerTime, setBrokerTime } from "./format.js";
import { answerTimeout, call, mayChange, mayMonitor, session } from "./session.js";

// probe asks who the user is, and notes if the answer is late. A login without a token is checked again, so that it ends
// with its password.
async function probe(frame) {
  const { client, login: { user, password } } = session;
  const asked = brokerTime();
  const timer = setTimeout(() => {
    if (session.client === client) session.silentSince ??= asked;
    frame.redraw();
  }, answerTimeout);
  try {
    if (password) await call("auth", { user, password });
    return await call("whoami");
  } finally {
    clearTimeout(timer);
    session.silentSince = null;
  }
}

function noteStatus(status) {
  const { ready, unacked, published, delivered, acked } = (session.status = status);
  setBrokerTime(status.time);
  session.totals.add(Date.parse(status.time), { ready, unacked }, { published, delivered, acked });
}

// watch is called on each draw of the frame. It returns false if the login has ended.
export function watch(frame) {
  const who = frame.ask("whoami", {}, { every: 2000, run: () => probe(frame), then: (value) => (session.who = value) });
  frame.ask("vhosts", {}, { every: 10_000, then: ({ items }) => (session.vhosts = items.map((item) => item.name)) });
  if (mayMonitor()) {
    frame.ask("status", {}, { every: 1000, then: noteStatus });
    if (mayChange()) frame.ask("cluster", {}, { every: session.nodes.length > 0 ? 1000 : 0, then: ({ items }) => (session.nodes = items) });
  } else {
    [session.status, session.nodes] = [null, []];
  }
  return who.error?.code !== "denied";
}

// askWhyUnavailable returns the reason that a cluster's node gives for refusing clients, or null. A browser does not tell
// a page why a WebSocket was refused.
export async function askWhyUnavailable() {
  try {
    const response = await fetch("healthz", { signal: AbortSignal.timeout(2 * answerTimeout) });
    return (await response.json()).reason;
  } catch {
    return null;
  }
}
