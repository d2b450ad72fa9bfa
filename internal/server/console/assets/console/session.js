// The console's connection, and the user that it is logged in as.
import { ConeyError, connect } from "../coney.js";
import { History } from "./chart.js";

const storageKey = "coney.login " + location.pathname;
// A broker that is paused, or behind a dead link, accepts a connection and then says nothing.
const connectTimeout = 10_000;
export const answerTimeout = 3000;

// Everything that belongs to one login. `drafts` has the text that pages keep while the user is on another page.
const loggedOut = () => ({
  client: null, who: null, vhost: null, vhosts: [], vhostError: null, status: null, nodes: [], totals: new History(), drafts: {},
  silentSince: null, whyUnavailable: null,
});
export const session = { ...loggedOut(), login: JSON.parse(sessionStorage.getItem(storageKey)) ?? {} };

// A page's request can outlast the login, and then fails like any other that has lost its connection.
export const call = (verb, fields) => session.client?.call(verb, fields) ?? Promise.reject(new ConeyError("disconnected", "logged out"));
// isCurrent says that the broker answers, so that what the pages show is up to date.
export const isCurrent = () => session.client?.state === "open" && !session.silentSince;
export const hasLogin = () => Boolean(session.login.token ?? session.login.password);
export const mayChange = () => !session.status?.view;
export const hasTag = (tag) => Boolean(session.who.tag?.includes(tag));
export const mayMonitor = () => session.who.admin || hasTag("monitoring");
export const mayAdminister = () => session.who.admin && mayChange();

function connectWith({ user, password, token }, options) {
  const connecting = connect({ user, password, token, ...options });
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      reject(new ConeyError("disconnected", "the broker does not answer"));
      connecting.then((late) => late.close(), () => {});
    }, connectTimeout);
    connecting.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

// connectAgain opens a further connection with the same login and vhost.
export const connectAgain = () => connectWith(session.login, { vhost: session.vhostError ? undefined : session.vhost, reconnect: false });

export async function callAs(login, vhost, verb, fields) {
  const client = await connectWith(login, { vhost, reconnect: false });
  try {
    return await client.call(verb, fields);
  } finally {
    client.close();
  }
}

// callIn runs a verb in a given vhost.
export const callIn = (vhost, verb, fields) => callAs(session.login, vhost, verb, fields);

// logIn checks what the user has typed, and keeps a token for open to use. A token that was typed is kept as it is. A password
// is exchanged for a token that ends with it. Either way, the login survives a reload and ends with what it came from.
// It returns the user's name.
export async function logIn({ user, password }) {
  const client = await connectWith({ user, password }, { reconnect: false });
  try {
    const who = await client.call("whoami");
    keep(who.token === undefined ? await exchange(client, who.user, password) : { token: password });
    return who.user;
  } finally {
    client.close();
  }
}

// An administrator must get in when the disk is full. So if no token can be made, the login is the password itself.
async function exchange(client, user, password) {
  const name = "console-" + Math.random().toString(36).slice(2, 8);
  return client.call("token", { user, name, expires: "12h", "ends-with-password": true })
    .then(({ token }) => ({ token, made: name }), (error) => ({ user, password, whyNoToken: error.message }));
}

// A password stays in memory only.
function keep(login) {
  session.login = login;
  sessionStorage.setItem(storageKey, JSON.stringify(login.token ? login : {}));
}

// firstVhost picks / if the user may see it, and otherwise the first vhost.
const firstVhost = (vhosts) => (vhosts.includes("/") ? "/" : vhosts[0] ?? "/");

// open connects to a vhost, which may be undefined. It first closes the old connection, so that an action of several
// steps that has begun in the old vhost fails, and does not go on in the new one.
export async function open(vhost) {
  session.client?.close();
  let client = await connectWith(session.login);
  try {
    const [who, { items }] = await Promise.all([client.call("whoami"), client.call("vhosts")]);
    const vhosts = items.map((item) => item.name);
    vhost ??= firstVhost(vhosts);
    // The pages report a refused vhost themselves, since some pages need no vhost.
    const vhostError = await client.call("vhost", { name: vhost }).then(() => null, (error) => error);
    if (vhost !== "/" && !vhostError) { // connect with the vhost as an option, so that a reconnection enters it too
      client.close();
      client = await connectWith(session.login, { vhost });
    }
    const status = await client.call("status").catch(() => null);
    Object.assign(session, { client, who, vhost, vhosts, vhostError, status });
  } catch (error) {
    client.close();
    throw error;
  }
}

// forget drops the login, and all that the tab knows through it.
export function forget() {
  sessionStorage.removeItem(storageKey);
  session.client?.close();
  Object.assign(session, loggedOut(), { login: {} });
}

// revokeToken revokes the token that logIn made, and returns false if the broker has not confirmed that.
export async function revokeToken() {
  if (!session.login.made) return true;
  const revoked = call("delete-token", { user: session.who.user, name: session.login.made }).then(() => true, () => false);
  return Promise.race([revoked, new Promise((resolve) => setTimeout(resolve, answerTimeout, false))]);
}

export function authorization() {
  const { user, password, token } = session.login;
  if (token) return { Authorization: "Bearer " + token };
  if (!password) return {};
  return { Authorization: "Basic " + btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`))) };
}
