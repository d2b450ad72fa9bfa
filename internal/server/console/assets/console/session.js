// The console's connection, and the user that it is logged in as.
import { connect } from "../coney.js";
import { History } from "./chart.js";

const storageKey = "coney.token " + location.pathname;

export const session = { client: null, who: null, vhost: null, vhosts: [], status: null, login: {}, totals: new History() };

export const call = (verb, fields) => session.client.call(verb, fields);
export const mayChange = () => !session.status?.view;
export const hasTag = (tag) => Boolean(session.who.tag?.includes(tag));
export const mayMonitor = () => session.who.admin || hasTag("monitoring");
export const mayAdminister = () => session.who.admin && mayChange();

// callIn runs a verb in a given vhost.
export async function callIn(vhost, verb, fields) {
  const client = await connect({ ...session.login, vhost, reconnect: false });
  try {
    return await client.call(verb, fields);
  } finally {
    client.close();
  }
}

const savedToken = () => JSON.parse(sessionStorage.getItem(storageKey));

// connectAgain opens a further connection with the same login and vhost. A token is quicker to check than a password.
export function connectAgain() {
  const token = savedToken()?.token;
  return connect({ ...(token ? { token } : session.login), vhost: session.vhostError ? undefined : session.vhost, reconnect: false });
}

// open connects to a vhost. If none is given, it picks / or else the first vhost that the user may enter.
export async function open(vhost, login) {
  const credentials = login ?? (session.login.password ? session.login : { token: savedToken()?.token });
  let client = await connect(credentials);
  try {
    const [who, { items }] = await Promise.all([client.call("whoami"), client.call("vhosts")]);
    const vhosts = items.map((item) => item.name);
    vhost ??= vhosts.includes("/") ? "/" : vhosts[0] ?? "/";
    // The pages report a refused vhost themselves, since some pages need no vhost.
    const vhostError = await client.call("vhost", { name: vhost }).then(() => null, (error) => error);
    if (vhost !== "/" && !vhostError) { // connect with the vhost as an option, so that a reconnection enters it too
      client.close();
      client = await connect({ ...credentials, vhost });
    }
    const status = await client.call("status").catch(() => null);
    session.client?.close();
    Object.assign(session, { client, who, vhost, vhosts, vhostError, status, login: credentials });
  } catch (error) {
    client.close();
    throw error;
  }
  if (login) await remember();
}

// remember stores a token that expires, so that a reload stays logged in. The password is never stored.
async function remember() {
  const name = "console-" + Math.random().toString(36).slice(2, 8);
  const made = await call("token", { user: session.who.user, name, expires: "12h" }).catch(() => null);
  if (made) sessionStorage.setItem(storageKey, JSON.stringify(made));
}

export function forget() {
  sessionStorage.removeItem(storageKey);
  session.client?.close();
  Object.assign(session, { client: null, who: null, status: null, login: {}, totals: new History() });
}

export async function revokeToken() {
  const saved = savedToken();
  if (saved) await call("delete-token", { user: saved.user, name: saved.name }).catch(() => {}); // if this fails, the token still expires
}

export function authorization() {
  const { user, password, token } = session.login;
  if (token || (password && !user)) return { Authorization: "Bearer " + (token ?? password) };
  if (!password) return {};
  return { Authorization: "Basic " + btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`))) };
}
