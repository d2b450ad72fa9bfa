// The tab of a queue that finds a job by its unique key.
import { Message } from "../../coney.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { ago, quoted } from "../format.js";
import { messageList } from "../messages.js";
import { call, mayChange } from "../session.js";
import { badge, button, card, empty, loaded, search } from "../widgets.js";

export function jobFinder(page, name) {
  let message; // kept while the job is the same, so that its row stays open
  const cancel = (unique) => confirm(page, `Cancel the job ${quoted(unique)}?`,
    "It is removed from the queue, which cannot be undone. A worker that is running it is told to stop; another consumer may finish it.",
    "Cancel the job", async () => `Cancelled the job ${quoted(unique)}, which was ${(await call("cancel-job", { name, unique })).state}.`);

  function found({ state, due, unique, ...job }) {
    if (["time", "deliveries", "body", "body_base64"].some((part) => message?.[part] !== job[part]) || message.unique !== unique) {
      message = new Message({ ...job, unique });
    }
    return [
      h("div.padded.actions.spread",
        h("p", "The job ", quoted(unique), " is ", badge(state, state === "running" && "good"), due && ` and due ${ago(due)}`),
        mayChange() && button("Cancel the job", () => cancel(unique), "danger")),
      messageList(page, [message], { label: () => "", here: name }),
    ];
  }

  function result(unique) {
    const asked = page.ask("job", { name, unique }, { run: async () => ({ ...(await call("job", { name, unique })), unique }) });
    return asked.error?.code === "not-found" ? empty(`No job with the key ${quoted(unique)} waits or runs here`) : loaded(asked, found);
  }

  return () => {
    const { job = "" } = page.query;
    return card("Find a job", search("Unique key", job, (job) => page.set({ job })),
      job ? result(job) : empty("Type the unique key that the job was published with", "It is found whether it is ready, delayed or running."));
  };
}
