import { heading } from "../widgets.js";

export const forwardingPage = () => () => heading("Forwarding");
