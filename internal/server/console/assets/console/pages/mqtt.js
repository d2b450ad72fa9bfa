import { heading } from "../widgets.js";

export const mqttPage = () => () => heading("MQTT");
export const sessionPage = () => () => heading("MQTT");
