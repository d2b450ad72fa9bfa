import { h, render } from "./dom.js";
import { drawFields, inputValues, readFields } from "./field.js";
import { button, failure, sentence } from "./widgets.js";

export function toast(text, tone) {
  const node = Object.assign(document.createElement("div"), { className: `toast ${tone ?? ""}`, textContent: text });
  document.getElementById("toasts").append(node);
  setTimeout(() => node.remove(), tone ? 12_000 : 6000);
}

// A dialog's submit returns a warning when it did less than the user may expect.
export const warning = (text) => ({ text, tone: "warn" });

// filled returns the values without the fields that were left empty.
export const filled = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value !== ""));

// dialog calls submit with the values of the fields, which field.js describes. If submit fails, the dialog stays open and
// shows the error. Otherwise the text or the warning that submit returns is announced.
export function dialog(page, { title, text, fields = [], action, danger, submit }) {
  const node = document.body.appendChild(document.createElement("dialog"));
  let error, busy;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (busy) return;
    [error, busy] = [null, true];
    draw();
    try {
      const outcome = await submit(readFields(fields, event.target));
      node.close();
      if (outcome) toast(outcome.text ?? outcome, outcome.tone);
    } catch (cause) {
      [error, busy] = [cause.code === "outcome-unknown" ? new Error(`${cause.message}, so this may or may not have been done`) : cause, false];
      if (!node.open) return toast(sentence(error.message), "bad");
      draw();
      node.querySelector("[role=alert]:last-of-type")?.scrollIntoView({ block: "nearest" });
    }
    page.refresh(); // a submit that failed may have done a part of its work
  };
  const draw = () => render(node, h("form", { onsubmit, oninput: draw },
    h("h2", { id: "dialog-title" }, title), text && h("div.text", text),
    drawFields(fields, inputValues(fields, node.firstChild), draw), error && failure(error),
    h("footer.actions", busy && h("span.waiting", { role: "status" }, "Waiting for the broker…"),
      button(submit ? "Cancel" : "Close", () => node.close(), null, { autofocus: danger && fields.every((one) => one.when) }),
      submit && h("button", { class: danger ? "destructive" : "primary", "aria-disabled": Boolean(busy) }, action))));
  node.setAttribute("aria-labelledby", "dialog-title");
  node.onclose = () => node.remove();
  page.onClose(() => node.close());
  draw();
  node.showModal();
}

// openAfter opens a dialog that needs a reply first. It opens none if the user has moved on meanwhile.
export async function openAfter(page, asking, open) {
  try {
    const reply = await asking;
    if (!page.closed && !document.querySelector("dialog[open]")) open(reply);
  } catch (error) {
    if (!page.closed) toast(sentence(error.message), "bad");
  }
}

export const confirm = (page, title, text, action, submit) => dialog(page, { title, text, action, submit, danger: true });
