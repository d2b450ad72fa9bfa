import { heading } from "../widgets.js";

export const schedulesPage = () => () => heading("Schedules");
