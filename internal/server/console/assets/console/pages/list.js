import { removeList } from "../actions/remove.js";
import { browser } from "../browser.js";
import { dialog } from "../dialog.js";
import { count, number, quoted } from "../format.js";
import { call, mayChange } from "../session.js";
import { button, stats, tabs } from "../widgets.js";
import { activity, destination } from "./destination.js";

export function listPage(page, name) {
  const traffic = activity(page, name);
  const items = browser(page, { verb: "browse", fields: { name }, title: "Items, from the left", firstNumber: 0, nothing: ["The list is empty"] });
  const push = () => dialog(page, {
    title: `Push to the right of ${quoted(name)}`, action: "Push", fields: [{ name: "body", label: "Value", type: "textarea", rows: 6 }],
    submit: async ({ body }) => `The list has ${count((await call("push", { name, body })).count, "item")}.`,
  });
  return () => destination(page, "list", name, {
    actions: () => [button("Push", push, "primary"), button("Delete", () => removeList(page, name), "danger")],
    content({ length }) {
      traffic.sample({ length });
      return [
        stats(["Items", number(length)], mayChange() && traffic.rate("In", "stored"), mayChange() && traffic.rate("Out", "delivered")),
        tabs(page,
          ["items", "Items", () => items(length)],
          mayChange() && ["activity", "Activity", () => traffic.view("Length", [["length", "Items"]])]),
      ];
    },
  });
}
