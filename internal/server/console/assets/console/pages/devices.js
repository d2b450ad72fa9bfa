import { heading } from "../widgets.js";

export const devicesPage = () => () => heading("Devices");
