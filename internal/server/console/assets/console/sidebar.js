import { h } from "./dom.js";
import { printable } from "./format.js";
import { icon } from "./icons.js";
import { changeOwnPassword } from "./pages/login.js";
import { current, go, href } from "./route.js";
import { sections } from "./sections.js";
import { hasLogin, isCurrent, session } from "./session.js";
import { brand, button, manualLink, name } from "./widgets.js";

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("coney.theme", theme);
}

const choice = (label, value, choices, onchange) => h("label.choice", h("span", label),
  h("select", { value, "aria-label": label, onchange: (event) => onchange(event.target.value) },
    choices.map((text) => h("option", { value: text, key: text, selected: text === value }, printable(text)))));

function account(frame, logOut) {
  if (session.who.open) return null;
  const hasPassword = session.login.made ?? session.login.password;
  return h("div.account", name(session.who.user),
    hasPassword && button("Password", () => changeOwnPassword(frame), "quiet"), hasLogin() && button("Log out", logOut, "quiet"));
}

export function sidebar(frame, logOut) {
  const vhosts = [...new Set([session.vhost, ...session.vhosts])].sort();
  const { section } = current();
  const here = sections[section]?.under ?? section;
  const state = isCurrent() ? "Connected" : session.silentSince ? "No answer" : "Disconnected";
  return h("aside.sidebar",
    h("a.brand", { href: href("") }, brand()),
    h("div.vhost", vhosts.length > 1 && choice("Vhost", session.vhost, vhosts, (vhost) => go(here, undefined, { vhost }))),
    h("nav", { "aria-label": "Main" }, Object.entries(sections).map(([id, s]) => !s.under && (s.shown?.() ?? true) &&
      h("a", { href: href(id), "aria-current": id === here ? "page" : null }, icon(s.icon), s.title))),
    h("div.foot",
      manualLink(sections[section]?.manual ?? "console.md"),
      h("p.state", { class: isCurrent() ? "good" : "bad" }, state),
      account(frame, logOut),
      choice("Theme", document.documentElement.dataset.theme, ["system", "light", "dark"], setTheme)));
}
