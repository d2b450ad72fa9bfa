// The ends and the ticks of a plot's axes. An axis is { low, high, ticks }, and a tick is { at, label }.
import { exactTime } from "./format.js";

const [second, minute, hour, day] = [1e3, 6e4, 36e5, 864e5];
const clockSteps = [1, 2, 5, 10, 15, 30].flatMap((n) => [n * second, n * minute]).concat([1, 2, 3, 6, 12].map((n) => n * hour)).sort((a, b) => a - b);

// roundStep returns the least of 1, 2 or 5 times a power of ten that is at least n.
function roundStep(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return [1, 2, 5, 10].map((m) => m * unit).find((step) => step >= n);
}

const multiples = (step, first, last) => Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);

// numberLabel writes a tick with just enough digits to tell it from the next one.
function numberLabel(n, step, largest) {
  if (n === 0) return "0";
  const power = Math.floor(Math.log10(step) + 1e-9);
  if (power < -6 || power > 6) return n.toExponential(Math.max(0, Math.floor(Math.log10(largest) + 1e-9) - power));
  const digits = Math.max(0, -power);
  return n.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

// numberAxis starts and ends on a tick. Values that are all but equal get some room around them.
export function numberAxis(least, most, steps) {
  const size = Math.max(Math.abs(least), Math.abs(most));
  const flat = most - least <= Math.max(size * 1e-14, 1e-300);
  const room = !flat ? 0 : size > 1e-290 ? size / 10 : 1;
  const step = roundStep((most + room) / steps - (least - room) / steps);
  const at = multiples(step, Math.floor((least - room) / step + 1e-9), Math.ceil((most + room) / step - 1e-9));
  const overflows = at.length < 2 || !at.every(Number.isFinite);
  if (overflows) return { low: least, high: most, ticks: [least, most].map((n) => ({ at: n, label: n.toExponential(2) })) };
  const largest = Math.max(-at[0], at.at(-1));
  return { low: at[0], high: at.at(-1), ticks: at.map((n) => ({ at: n, label: numberLabel(n, step, largest) })) };
}

// timeLabel shows the date at midnight, and otherwise as much of the time as the step needs.
function timeLabel(at, step) {
  const [date, clock] = exactTime(at).split(" ");
  return at % day === 0 ? date : clock.slice(0, step < second ? 12 : step < minute ? 8 : 5);
}

// timeAxis covers exactly the given Unix milliseconds.
export function timeAxis(low, high, steps) {
  if (low === high) return timeAxis(low - second, high + second, steps);
  const least = Math.max(1, (high - low) / steps);
  const step = least <= second / 2 ? roundStep(least) : clockSteps.find((size) => size >= least) ?? roundStep(Math.max(1, least / day)) * day;
  return { low, high, ticks: multiples(step, Math.ceil(low / step), Math.floor(high / step)).map((at) => ({ at, label: timeLabel(at, step) })) };
}

// fraction returns how far along an axis a value is, from 0 to 1. It halves the numbers, so that no difference overflows.
export const fraction = ({ low, high }, value) => (high === low ? 0.5 : (value / 2 - low / 2) / (high / 2 - low / 2));
