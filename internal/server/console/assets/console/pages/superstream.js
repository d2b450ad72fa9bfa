import { heading } from "../widgets.js";

export const superStreamPage = () => () => heading("Super stream");
