// Lets Node import coney.js from the test's server, as a browser does.
import { register } from "node:module";

register("./load.mjs", import.meta.url);
