// The frame around the pages: navigation, login, and the state of the connection.
import { h, render } from "./dom.js";
import { fitTables } from "./fit.js";
import { printable, setBrokerTime } from "./format.js";
import { icon } from "./icons.js";
import { Page } from "./page.js";
import { loginView } from "./pages/login.js";
import { current, go, href } from "./route.js";
import { sections } from "./sections.js";
import { forget, mayChange, mayMonitor, open, revokeToken, session } from "./session.js";
import { button, empty, failure, heading, name, notice, sentence } from "./widgets.js";

const root = document.getElementById("app");
const frame = new Page(redraw);
let shown = null; // { key, page, view }
let gate = { connecting: true }; // the screen shown instead of the console: { connecting }, { unreachable }, { login } or null
let openedFor; // the vhost in the address when the console last connected
let scheduled = false;

function redraw() {
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    scheduled = false;
    render(root, frame.draw(() => (gate ? gateView() : consoleView())));
    fitTables();
  });
}

function leave(instead) {
  shown?.page.close();
  [shown, gate] = [null, instead];
  redraw();
}

async function enter(login) {
  openedFor = current().query.vhost;
  await open(openedFor, login);
  const { client } = session;
  client.addEventListener("state", () => {
    if (client.state === "closed" && client.error) return client.error.code === "denied" ? askForLogin(client.error) : start();
    frame.refresh();
    shown?.page.refresh("live");
    redraw();
  });
  gate = null;
  navigate();
}

function askForLogin(error) {
  const hadLogin = session.who && !session.who.open;
  forget();
  leave({ login: true, error: hadLogin && error ? new Error("your login has ended") : /^only clients/.test(error?.message) && error });
}

async function start() {
  leave(gate?.unreachable ? gate : { connecting: true });
  try {
    await enter();
  } catch (error) {
    if (error.code === "denied") return askForLogin(error);
    leave({ unreachable: error });
    setTimeout(start, 2000);
  }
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
    const page = new Page(redraw);
    shown?.page.close();
    shown = { key, page };
    if (!make) shown.view = () => [heading("No such page"), empty("The console has nothing at this address")];
    else if (session.vhostError && !found.wholeBroker) shown.view = () => [heading(found.title), failure(session.vhostError)];
    else shown.view = make(page, name);
    document.title = [name !== undefined && printable(name), found.title, "coney"].filter(Boolean).join(" · ");
    if (moved) requestAnimationFrame(() => document.activeElement.closest("main, dialog") || focusHeading());
    scrollTo(0, 0);
  }
  redraw();
}

const focusHeading = () => root.querySelector("h1")?.focus({ preventScroll: true });
const brand = () => [h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 }), "coney"];

function gateView() {
  const submit = (login) => enter(login).catch((error) => leave({ login: true, error }));
  return h("main.gate", { key: "gate" }, h("div.brand", brand()),
    gate.login ? loginView(submit, gate.error) :
    gate.unreachable ? notice("warn", sentence(gate.unreachable.message), " Trying again…") : h("div.loading", { role: "status" }, "Connecting…"));
}

function watch() {
  const who = frame.ask("whoami", {}, { every: 5000, then: (value) => (session.who = value) });
  if (who.error?.code === "denied") queueMicrotask(() => askForLogin(who.error));
  frame.ask("vhosts", {}, { every: 10_000, then: ({ items }) => (session.vhosts = items.map((item) => item.name)) });
  if (!mayMonitor()) return;
  frame.ask("status", {}, {
    every: 1000,
    then(status) {
      const { ready, unacked, published, delivered, acked } = (session.status = status);
      setBrokerTime(status.time);
      session.totals.add(Date.parse(status.time), { ready, unacked }, { published, delivered, acked });
    },
  });
  if (mayChange()) frame.ask("cluster", {}, { every: 0, then: ({ items }) => (session.clustered = items.length > 0) });
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("coney.theme", theme);
}

const choice = (label, value, choices, onchange) => h("label.choice", h("span", label),
  h("select", { value, "aria-label": label, onchange: (event) => onchange(event.target.value) }, choices.map((text) => h("option", { value: text }, printable(text)))));

function sidebar(live) {
  const vhosts = [...new Set([session.vhost, ...session.vhosts])].sort();
  const { section } = current();
  return h("aside.sidebar",
    h("a.brand", { href: href("") }, brand()),
    h("div.vhost", vhosts.length > 1 && choice("Vhost", session.vhost, vhosts, (vhost) => go(section, undefined, { vhost }))),
    h("nav", { "aria-label": "Main" }, Object.entries(sections).map(([id, s]) => !s.under && (s.shown?.() ?? true) &&
      h("a", { href: href(id), "aria-current": id === (sections[section]?.under ?? section) ? "page" : null }, icon(s.icon), s.title))),
    h("div.foot",
      h("p.state", { class: live ? "good" : "bad" }, live ? "Connected" : "Disconnected"),
      !session.who.open && h("div.choice", name(session.who.user), button("Log out", () => revokeToken().then(() => askForLogin()), "quiet")),
      choice("Theme", document.documentElement.dataset.theme, ["system", "light", "dark"], setTheme)));
}

function consoleView() {
  const live = session.client?.state === "open";
  const { alarms = {}, view, frozen, file } = session.status ?? {};
  watch();
  return h("div.frame",
    button("Skip to the content", focusHeading, "skip"), sidebar(live),
    h("main", { class: !live && "offline" },
      h("div.banners",
        !live && notice("warn", h("b", "Disconnected from the broker. "), "What you see may be out of date. Reconnecting…"),
        Object.entries(alarms).map(([alarm, cause]) => notice("bad", h("b", `Alarm: ${alarm}. `), sentence(cause))),
        view ? notice("info", h("b", name(file.split(/[\\/]/).at(-1))), " is open read-only, and nothing in it expires.") :
          frozen && !alarms.frozen && notice("info", "This file is a frozen snapshot: nothing expires or is forwarded until ", h("code", "coney thaw"), ".")),
      h("div.stack.content", { key: shown?.key }, shown?.page.draw(shown.view))));
}

document.documentElement.dataset.theme = localStorage.getItem("coney.theme") ?? "system";
addEventListener("hashchange", navigate);
addEventListener("resize", fitTables);
document.addEventListener("visibilitychange", () => {
  frame.refresh();
  shown?.page.refresh("live");
});
addEventListener("keydown", (event) => {
  const box = root.querySelector("input[type=search]");
  if (event.key !== "/" || !box || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  box.focus();
});
start();
