// What a name stands for. Each function gives null if there is no such thing, and undefined if the user may not see it.
import { call } from "./session.js";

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
