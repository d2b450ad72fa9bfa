import { heading } from "../widgets.js";

export const policiesPage = () => () => heading("Policies");
