import { dialog } from "../dialog.js";
import { h } from "../dom.js";
import { field } from "../field.js";
import { callAs, session } from "../session.js";
import { failure, manualLink } from "../widgets.js";

export function loginView(submit, error) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return [
    h("form.card.stack", { onsubmit },
      h("h1", "Log in"),
      field({ name: "user", label: "User", autocomplete: "username", autofocus: true }),
      field({ name: "password", label: "Password or token", type: "password", autocomplete: "current-password", required: true }),
      error && failure(error),
      h("button.primary", "Log in")),
    manualLink("access.md#logging-in"),
  ];
}

// The console's token may not set a password, so the user gives the current one.
export const changeOwnPassword = (page) => dialog(page, {
  title: "Change your password", action: "Change it", text: "This ends your logins to the console, in this tab too.",
  fields: [
    { name: "current", label: "Current password", type: "password", autocomplete: "current-password", required: true },
    { name: "password", label: "New password", type: "password", autocomplete: "new-password", required: true },
    { name: "again", label: "New password again", type: "password", autocomplete: "new-password", required: true },
  ],
  async submit({ current, password, again }) {
    if (password !== again) throw new Error("the two new passwords differ");
    const { user } = session.who;
    await callAs({ user, password: current }, undefined, "password", { name: user, password });
    return "Changed your password. Log in with the new one.";
  },
});
