// The dialogs that create a stream or a super stream, and that change a stream's options.
import { create } from "../actions/declare.js";
import { changeOptions } from "../actions/options.js";
import { optionFields } from "../options.js";
import { call } from "../session.js";

const retention = ["max-age", "max-bytes", { name: "max-length", label: "Most entries", hint: "Up to a segment more may be kept." }];
const others = ["segment-bytes", "latest", "record"];
const newOptions = [...optionFields(retention), { more: "More options", fields: optionFields(others) }];

export const createStream = (page) => create(page, "stream", { fields: newOptions });

function bindingKeysIn(text = "") {
  const keys = text.split("\n").map((line) => line.trim()).filter(Boolean);
  if (keys.length === 0) throw new Error("give at least one binding key");
  return keys;
}

export const createSuperStream = (page) => create(page, "super stream", {
  fields: [
    {
      name: "by", label: "Choose a message's partition by", choices: [["hash", "the hash of its key"], ["key", "a list of binding keys"]],
      hint: "Each partition is a stream, with the options below.",
    },
    { name: "partitions", label: "Partitions", value: "3", inputmode: "numeric", required: true, when: ({ by }) => by === "hash" },
    { name: "keys", label: "Binding keys", type: "textarea", rows: 3, placeholder: "one to a line, such as eu", when: ({ by }) => by === "key" },
    ...newOptions,
  ],
  async declare({ by, keys, ...options }) {
    await call("stream", { ...options, ...(by === "key" && { "binding-key": bindingKeysIn(keys) }) });
    return "super-streams";
  },
});

export const changeStream = (page, name) => changeOptions(page, "stream", name, {
  text: "A lower limit drops the oldest entries at once, which cannot be undone.",
  names: (declared) => [...retention, ...others.filter((option) => option !== "latest" || !declared.latest)], // latest cannot be turned off
});
