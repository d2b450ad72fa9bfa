import { field } from "../dialog.js";
import { h } from "../dom.js";
import { failure } from "../widgets.js";

export function loginView(submit, error) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return h("form.card.stack", { onsubmit },
    h("h1", "Log in"),
    field({ name: "user", label: "User", autocomplete: "username", autofocus: true }),
    field({ name: "password", label: "Password or token", type: "password", autocomplete: "current-password", required: true }),
    error && failure(error),
    h("button.primary", "Log in"));
}
