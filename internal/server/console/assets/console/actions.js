// The dialogs and tabs that the pages of queues, streams and exchanges share.
export { create } from "./actions/create.js";
export { publish } from "./actions/publish.js";
export { delayedMessages } from "./browser.js";
export { deadLetterWarning } from "./deadletters.js";
