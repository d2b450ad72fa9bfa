// An address is #/SECTION or #/SECTION/NAME, and then ?name=value pairs.

// A Redis key's bytes that are not UTF-8 arrive as lone surrogates, which encodeURIComponent refuses.
const encode = (text) => String(text).replace(/\p{Cs}|\P{Cs}+/gu, (part) =>
  /\p{Cs}/u.test(part) ? "%u" + part.charCodeAt(0).toString(16) : encodeURIComponent(part));

function decode(text) {
  try {
    return text.split(/%u(\w{4})/).map((part, i) => (i % 2 ? String.fromCharCode(parseInt(part, 16)) : decodeURIComponent(part))).join("");
  } catch {
    return text;
  }
}

export function current() {
  const [path, search = ""] = location.hash.slice(2).split("?");
  const [section, name] = path.split("/").map(decode);
  const query = Object.fromEntries(search.split("&").filter(Boolean).map((pair) => pair.split("=").map(decode)));
  return { section, name, query };
}

// href returns an address in the current vhost, unless query names another.
export function href(section, name, query = {}) {
  const given = Object.entries({ vhost: current().query.vhost, ...query }).filter(([, value]) => value != null && value !== "");
  const search = given.map((pair) => pair.map(encode).join("=")).join("&");
  return `#/${section}${name === undefined ? "" : "/" + encode(name)}${search && "?" + search}`;
}

export const go = (...where) => location.assign(href(...where));
