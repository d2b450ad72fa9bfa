// Changing the options of a queue or a stream. The form has the declared options, and not those in force, which may come
// from a policy.
import { dialog, openAfter, warning } from "../dialog.js";
import { inWords, number, plain, quoted } from "../format.js";
import { optionChanges, optionFields } from "../options.js";
import { call } from "../session.js";

// byPolicy gives the value that a policy puts in an option's place, or undefined.
async function describe(kind, name) {
  const [declared, info] = await Promise.all([call("declared", { name }), call("show-" + kind, { name })]);
  const byPolicy = (option) => (info.policy && (info[option] ?? "") !== (declared[option] ?? "") ? info[option] : undefined);
  return { declared, policy: info.policy, byPolicy, held: info.ready ?? info.length };
}

// update also says if there are fewer messages afterwards. It names no cause, since consumers may have taken some.
async function update(kind, name, changes, changed) {
  const before = await describe(kind, name);
  await call("update-" + kind, { ...changes, name });
  const { policy, byPolicy, held } = await describe(kind, name);
  const inForce = changed.filter((option) => byPolicy(option) !== undefined).map((option) => `${option} at ${plain(byPolicy(option))}`);
  const saved = inForce.length ? `Saved, but the policy ${quoted(policy)} puts ${inWords(inForce)}.` : `Changed the options of ${quoted(name)}.`;
  if (held >= before.held) return inForce.length ? warning(saved) : saved;
  return warning(`${saved} Its ${kind === "queue" ? "ready messages" : "entries"} went from ${number(before.held)} to ${number(held)}.`);
}

// changeOptions offers the options that names(declared) returns. check(values, changed) may refuse them.
export const changeOptions = (page, kind, name, { text, names, check }) => openAfter(page, describe(kind, name), ({ declared, policy, byPolicy }) => {
  const withPolicy = (field) =>
    (byPolicy(field.name) === undefined ? field : { ...field, hint: `The policy ${quoted(policy)} puts this at ${plain(byPolicy(field.name))}.` });
  dialog(page, {
    title: `Options of ${quoted(name)}`, action: "Save", text, fields: optionFields(names(declared), declared).map(withPolicy),
    async submit(values) {
      const changes = optionChanges(values, declared);
      if (!changes) return "Nothing was changed.";
      const changed = [...Object.keys(changes), ...(changes.reset ?? [])];
      await check?.(values, changed);
      return update(kind, name, changes, changed);
    },
  });
});
