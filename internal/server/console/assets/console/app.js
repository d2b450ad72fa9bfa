// Starts the console, and chooses what it shows: a page in its frame, the login, or that it is connecting.
import { banners } from "./banners.js";
import { toast } from "./dialog.js";
import { h, render } from "./dom.js";
import { fitTables } from "./fit.js";
import { printable } from "./format.js";
import { Page } from "./page.js";
import { loginView } from "./pages/login.js";
import { current } from "./route.js";
import { sections } from "./sections.js";
import { forget, hasLogin, isCurrent, logIn, mayChange, open, revokeToken, session } from "./session.js";
import { sidebar } from "./sidebar.js";
import { askWhyUnavailable, watch } from "./watch.js";
import { brand, button, empty, failure, heading, notice, sentence } from "./widgets.js";

const lastUserKey = "coney.user " + location.pathname;
const root = document.getElementById("app");
let frame = new Page(redraw);
let shown = null; // { key, page, view }
let gate = { connecting: true }; // the screen shown instead of the console: { connecting }, { unreachable }, { login, error } or null
let openedFor; // the vhost in the address when the console last connected
let starting = false;
let scheduled = false;

function redraw() {
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    scheduled = false;
    const focused = document.activeElement;
    render(root, frame.draw(() => (gate ? gateView() : consoleView())));
    if (!focused.isConnected && !gate) focusHeading(); // the keyboard would otherwise start again at the top of the navigation
    fitTables();
  });
}

function leave(instead) {
  shown?.page.close();
  frame.close();
  [frame, shown, gate] = [new Page(redraw), null, instead];
  redraw();
}

async function onConnectionChange({ target: client }) {
  if (client !== session.client) return;
  if (client.state === "closed" && client.error) return client.error.code === "denied" ? endLogin() : start();
  if (client.state === "open") session.whyUnavailable = null;
  frame.refresh();
  shown?.page.refresh("live");
  if (client.state !== "reconnecting") return;
  session.whyUnavailable = await askWhyUnavailable();
  redraw();
}

// start connects with the login that the tab has. loginError is shown if the user must log in.
async function start(loginError) {
  if (starting) return;
  starting = true;
  leave(gate?.unreachable ? gate : { connecting: true });
  openedFor = current().query.vhost;
  const error = await open(openedFor).then(() => null, (error) => error);
  starting = false;
  if (!error) {
    session.client.addEventListener("state", onConnectionChange);
    gate = null;
    return navigate();
  }
  if (error.code !== "denied") {
    leave({ unreachable: (await askWhyUnavailable()) ?? error.message });
    return setTimeout(start, 2000, loginError);
  }
  if (hasLogin()) return endLogin();
  forget();
  leave({ login: true, error: /^only clients/.test(error.message) ? error : loginError });
}

// endLogin connects without the login, since the broker may have no users, or may know the browser's certificate.
function endLogin() {
  const error = hasLogin() && new Error("your login has ended");
  leave({ connecting: true });
  forget();
  start(error);
}

// The address has the vhost, the page and the searches of the tab's last user.
const dropAddress = () => history.replaceState(null, "", "#/");

async function submitLogin(typed) {
  try {
    const user = await logIn(typed);
    if (user !== (sessionStorage.getItem(lastUserKey) ?? user)) dropAddress();
    sessionStorage.setItem(lastUserKey, user);
    document.getElementById("toasts").replaceChildren();
    start();
  } catch (error) {
    leave({ login: true, error });
  }
}

async function logOut() {
  leave({ connecting: true });
  const revoked = await revokeToken();
  forget();
  dropAddress();
  sessionStorage.removeItem(lastUserKey);
  document.title = "coney";
  if (!revoked) toast("This tab is logged out, but the broker did not revoke its token. The token expires within 12 hours.", "warn");
  start();
}

function navigate() {
  const { section, name, query } = current();
  if (gate) return;
  if (query.vhost !== openedFor) return start();
  const key = JSON.stringify([section, name]);
  if (key !== shown?.key) {
    const moved = Boolean(shown);
    const found = Object.hasOwn(sections, section) ? sections[section] : {};
    const make = name === undefined ? found.all : found.one;
    const page = new Page(redraw, frame);
    shown?.page.close();
    shown = { key, page };
    if (!make) shown.view = () => [heading("No such page"), empty("The console has nothing at this address")];
    else if (!mayChange() && found.shown?.() === false) shown.view = () => [heading(found.title), empty("A file that is only viewed has no such page")];
    else if (session.vhostError && !found.wholeBroker) shown.view = () => [heading(found.title), failure(session.vhostError)];
    else shown.view = make(page, name);
    document.title = [name !== undefined && printable(name), found.title, "coney"].filter(Boolean).join(" · ");
    if (moved) requestAnimationFrame(() => document.activeElement.closest("main, dialog") || focusHeading());
    scrollTo(0, 0);
  }
  redraw();
}

const focusHeading = () => root.querySelector("h1")?.focus({ preventScroll: true });

function gateView() {
  return h("main.gate", { key: "gate" }, h("div.brand", brand()),
    gate.login ? loginView(submitLogin, gate.error) :
    gate.unreachable ? notice("warn", sentence(gate.unreachable), " Trying again…") : h("div.loading", { role: "status" }, "Connecting…"));
}

function consoleView() {
  const isLoggedIn = watch(frame);
  const vhostHasAppeared = session.vhostError && session.vhosts.includes(session.vhost);
  if (!isLoggedIn || vhostHasAppeared) queueMicrotask(isLoggedIn ? start : endLogin);
  return h("div.frame",
    button("Skip to the content", focusHeading, "skip"), sidebar(frame, logOut),
    h("main", { class: !isCurrent() && "offline" }, banners(frame), h("div.stack.content", { key: shown?.key }, shown?.page.draw(shown.view))));
}

document.documentElement.dataset.theme = localStorage.getItem("coney.theme") ?? "system";
addEventListener("hashchange", navigate);
addEventListener("resize", fitTables);
document.addEventListener("visibilitychange", () => {
  frame.refresh("live");
  shown?.page.refresh("live");
});
addEventListener("keydown", (event) => {
  const box = root.querySelector("input[type=search]");
  if (event.key !== "/" || !box || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  box.focus();
});
start();
