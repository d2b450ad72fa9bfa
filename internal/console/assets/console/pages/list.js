import { remove } from "../actions.js";
import { count, number } from "../format.js";
import { browser } from "../messages.js";
import { mayChange } from "../session.js";
import { button, stats, tabs } from "../widgets.js";
import { activity, destination } from "./destination.js";

export function listPage(page, name) {
  const traffic = activity(page, name);
  const items = browser(page, { verb: "browse", name, title: "Items, from the left", firstNumber: 0, nothing: ["The list is empty"] });
  return () => destination(page, "list", name, {
    actions: ({ length }) => button("Delete", () => remove(page, "list", name, count(length, "item")), "danger"),
    content({ length }) {
      traffic.sample({ length });
      return [
        stats(["Items", number(length)], mayChange() && traffic.rate("In", "stored"), mayChange() && traffic.rate("Out", "delivered")),
        tabs(page, ["items", "Items", items], mayChange() && ["activity", "Activity", () => traffic.view("Length", [["length", "Items"]])]),
      ];
    },
  });
}
