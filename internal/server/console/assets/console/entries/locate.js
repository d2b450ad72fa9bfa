// Turns times into offsets, for the list of entries.
import { brokerTime } from "../format.js";
import { Lane } from "../lane.js";
import { call } from "../session.js";
import { iso, timesOf } from "./scope.js";

const lane = new Lane();
const units = { ms: 1, s: 1e3, m: 6e4, h: 36e5, d: 864e5 };

export const isAge = (position) => /^(\d+(\.\d+)?(ms|s|m|h|d))+$/.test(position);
export const isTime = (position) => isAge(position) || /^\d{4}-\d\d-\d\d/.test(position);

export const millisecondsOf = (age) => [...age.matchAll(/([\d.]+)([a-z]+)/g)].reduce((sum, [, n, unit]) => sum + n * units[unit], 0);
const timeOf = (position) => (isAge(position) ? iso(Math.max(0, brokerTime() - millisecondsOf(position))) : position);

// offsetAt returns the offset of the first entry from a time or an age on, or undefined if there is none. A merged
// stream is not in order of time, so the lowest offset might be that of a much later entry. Fine spans find the earliest.
export async function offsetAt(scope, position, signal) {
  const { items } = await lane.call("timeline", { ...scope.fields, since: timeOf(position), count: 1000 }, signal);
  return items.find((span) => span.length > 0)?.offset;
}

// An extent is a number of entries, and the offsets that they lie between: from floor up to, but not including, ceiling.
// extentOf adds up items of a TIMELINE that has read the entries.
export function extentOf(items) {
  const filled = items.filter((item) => item.length > 0);
  if (filled.length === 0) return { length: 0 };
  return {
    length: filled.reduce((sum, item) => sum + item.length, 0),
    floor: Math.min(...filled.map((item) => item.offset)), ceiling: Math.max(...filled.map((item) => item["end-offset"])),
  };
}

// findExtent asks the broker for the extent of a span.
export async function findExtent(scope, span, signal) {
  const fields = { ...scope.fields, ...timesOf(span), count: 1 };
  if (scope.scans) return extentOf((await lane.call("timeline", fields, signal)).items);
  const [{ items: [whole] }, { items: [last] }] = await Promise.all([
    call("timeline", fields), call("browse", { name: scope.name, until: fields.until, reverse: true, count: 1 }),
  ]);
  return whole?.length && last ? { length: whole.length, floor: whole.offset, ceiling: last.offset + 1 } : { length: 0 };
}
