// Finds out what a name stands for.
import { quoted } from "./format.js";
import { call } from "./session.js";

// absent gives null if there is no such thing, and undefined if the user may not see it.
function absent(error) {
  if (error.code !== "not-found" && error.code !== "denied") throw error;
  return error.code === "not-found" ? null : undefined;
}

export const showExchange = (name) => call("show-exchange", { name }).catch(absent);

// actualKind reads the kind of a queue, a stream or a list from the error of a verb that wanted another kind.
export function actualKind(error) {
  if (error?.code === "not-found" && error.message.endsWith("it is a super stream, so name one of its partitions")) return "super stream";
  return error?.code === "wrong-type" ? error.message.match(/ is a (queue|stream|list), not a \w+$/)?.[1] : undefined;
}

export const kindOf = (name) => call("show-queue", { name }).then(() => "queue", (error) => actualKind(error) ?? absent(error));

// The verbs that set an object create it or replace it. So a form first checks which of the two it would do.
export function nameChecks(noun, verb, { fields, key = "name", searchable = true } = {}) {
  const find = async (name) => (await call(verb, { ...fields, match: searchable ? name : undefined })).items.find((item) => item[key] === name);
  return {
    async refuseExisting(name) {
      if (await find(name)) throw new Error(`a ${noun} named ${quoted(name)} exists already, and was not changed`);
    },
    async existing(name) {
      const found = await find(name);
      if (!found) throw new Error(`the ${noun} ${quoted(name)} has been deleted meanwhile`);
      return found;
    },
  };
}
