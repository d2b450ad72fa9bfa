// What depends on a queue, a stream or an exchange, in words for the dialog that deletes it.
import { deadLetterWarning } from "./deadletters.js";
import { count, inWords, quoted } from "./format.js";
import { call } from "./session.js";

const mostNamed = 5;

// named gives "the schedule “a”", or "9 schedules", or false if there are none.
function named(names, one, many = one + "s") {
  if (names.length > mostNamed) return count(names.length, one, many);
  return names.length > 0 && `the ${names.length === 1 ? one : many} ${inWords(names.map(quoted))}`;
}

const namesOf = (verb, chosen, fields) => call(verb, fields).then(({ items }) => items.filter(chosen).map((item) => item.name));

// These two resolve to a phrase for what is deleted too, or to false. A user who may not list them is told of "any".
export const bindingsOf = (name) => call("bindings", { destination: name, count: 1000 }).then(({ items, total }) => {
  const own = total - items.filter((binding) => binding["to-exchange"]).length;
  return own > 0 && count(own, "binding");
}, () => "any bindings");

export const rulesOf = (names, { ofExchange = false } = {}) =>
  namesOf("forwards", (rule) => names.includes(rule.source) && (rule.kind === "exchange") === ofExchange)
    .then((rules) => named(rules, "forwarding rule"), () => "any forwarding rules");

async function schedulesTo(name, ofExchange) {
  const sendsHere = (schedule) => (ofExchange ? schedule.exchange === name : !schedule.exchange && schedule.target === name);
  const schedules = named(await namesOf("schedules", sendsHere), "schedule");
  return schedules && `It is the target of ${schedules}, which will fail.`;
}

async function devicesTo(name) {
  const { devices } = await call("devices", { source: name, count: 1 });
  return devices > 0 && `${count(devices, "device sends", "devices send")} here. A device that may not create it again is refused.`;
}

async function exchangesTo(name) {
  const [{ items }, others] = await Promise.all([call("bindings", { destination: name, count: 1000 }), namesOf("exchanges", (x) => x.alternate === name)]);
  const feeders = named([...new Set(items.filter((b) => b["to-exchange"]).map((b) => b.exchange))], "exchange");
  return [
    feeders && `The bindings that lead to it from ${feeders} are removed too.`,
    others.length > 0 && `It is the alternate of ${named(others, "exchange")}, where a message that matches no binding will be dropped.`,
  ];
}

// sendersWarning resolves to sentences on all that sends messages here and that the user may see, or to "".
export async function sendersWarning(name, { ofExchange } = {}) {
  const found = [deadLetterWarning(name, { ofExchange }), schedulesTo(name, ofExchange), ofExchange ? exchangesTo(name) : devicesTo(name)];
  return (await Promise.allSettled(found)).flatMap((result) => result.value || []).filter(Boolean).join(" ");
}
