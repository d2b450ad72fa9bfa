const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const number = (n) => whole.format(n);
export const compact = (n) => short.format(n);
// measure writes a plotted value in full, without the noise that arithmetic leaves in its last digits.
export const measure = (n) => String(Number(n.toPrecision(15)));
export const rate = (n) => (n === undefined ? "–" : n < 10 ? String(Math.round(n * 10) / 10) : number(Math.round(n)));
export const count = (n, one, many = one + "s") => `${number(n)} ${n === 1 ? one : many}`;

const andList = new Intl.ListFormat("en-GB");
export const inWords = (parts) => andList.format(parts.filter(Boolean));

// counted takes [n, one, many] for each kind of thing, and names those of which there are any.
export const counted = (...kinds) => inWords(kinds.filter(([n]) => n > 0).map((kind) => count(...kind)));

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 5);
  const scaled = n / 1024 ** power;
  return `${power && scaled < 100 ? scaled.toFixed(1) : Math.round(scaled)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function duration(ms) {
  const [unit, size] = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]].find(([, size]) => ms >= 2 * size) ?? ["ms", 1];
  return `${Math.round(ms / size)} ${unit}`;
}

// The browser's clock may differ from the broker's, so ages go by the broker's time when that is known.
let clockOffset = 0;
export const setBrokerTime = (at) => (clockOffset = new Date(at) - Date.now());
export const brokerTime = () => Date.now() + clockOffset;

export function ago(at) {
  const age = brokerTime() - new Date(at);
  return Math.abs(age) < 2000 ? "just now" : age > 0 ? `${duration(age)} ago` : `in ${duration(-age)}`;
}

// Times are in UTC, as in the file's views and on the command line.
export const exactTime = (time) => new Date(time).toISOString().replace("T", " ").slice(0, -1);
export const time = (at) => exactTime(at).slice(0, -4);

// Control characters, invisible ones, bytes that are not UTF-8 and spaces at either end could make one name look like another.
const misleading = /[\p{Cc}\p{Cs}\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff]|^\s|\s$/gu;
export const printable = (name) => name === "" ? '""' : name.replace(misleading, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));

export const quoted = (name) => `“${printable(name)}”`;

export const json = (value) => JSON.stringify(value, (_, v) => (typeof v === "bigint" ? JSON.rawJSON(String(v)) : v));
export const plain = (value) => (typeof value === "string" ? value : json(value));
