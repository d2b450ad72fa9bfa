// Tells from a stream's counters what has happened to its entries.

export const endOf = (info) => info["last-offset"] + 1;

// removedFrom returns how many entries the stream has ever lost: by retention, a trim, a purge or XDEL.
export const removedFrom = (info) => endOf(info) - info.length;

// hasHoles says whether entries were deleted from among those that are kept.
export const hasHoles = (info) => info.length < endOf(info) - info["first-offset"];

// isReplaced says whether the stream was deleted and made again between two descriptions.
export const isReplaced = (was, now) =>
  endOf(now) < endOf(was) || removedFrom(now) < removedFrom(was) || (endOf(now) === endOf(was) && now["last-id"] !== was["last-id"]);

export const withoutDropped = (messages, info) => messages.filter((message) => message.offset >= info["first-offset"]);

// reuse returns fresh, but with the old object for each entry that is in both, so that an open row stays open.
export const reuse = (old, fresh) => fresh.map((message) => old.find(({ offset, id }) => offset === message.offset && id === message.id) ?? message);
