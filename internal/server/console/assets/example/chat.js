import { connect } from "../coney.js";

const [form, button, status, lines] = ["form", "button", "[role=status]", "ol"].map((name) => document.querySelector(name));

try {
  // On a broker with users, add #token=… to the page's address.
  const token = new URLSearchParams(location.hash.slice(1)).get("token") ?? undefined;
  const coney = await connect({ token });
  await coney.stream("chat", { "max-length": 1000 });

  const showState = () => {
    status.textContent = coney.state;
    button.disabled = coney.state !== "open";
  };
  coney.addEventListener("state", showState);
  showState();

  form.onsubmit = (event) => {
    event.preventDefault();
    coney.publish("chat", form.line.value).then(() => form.reset(), (error) => (status.textContent = error.message));
  };

  // After a reconnection the loop resumes at the next offset, so no line is missed or shown twice.
  for await (const message of await coney.consume("chat", { from: "first" })) {
    lines.append(Object.assign(document.createElement("li"), { value: message.offset, textContent: message.text() }));
  }
} catch (error) {
  status.textContent = error.message;
}
