import { heading } from "../widgets.js";

export const vhostsPage = () => () => heading("Vhosts");
