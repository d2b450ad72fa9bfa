import { h } from "./dom.js";

const paths = {
  overview: "M2 10h3l2.5-6 5 12 2.5-6h3",
  queue: "M3 6v8M7 6v8M11 6v8M14.5 10H18m-2-2.5 2.5 2.5-2.5 2.5",
  stream: "M2 7c3-4 5 3 8 0s5 1 8-1M2 14c3-4 5 3 8 0s5 1 8-1",
  list: "M7.5 5H17M7.5 10H17M7.5 15H17M3.5 5h.1M3.5 10h.1M3.5 15h.1",
  exchange: "M2 10h5c4 0 3-5 7-5h3.5M7 10c4 0 3 5 7 5h3.5M15.5 3l2 2-2 2M15.5 13l2 2-2 2",
  connection: "M7 2.5v4M13 2.5v4M4.5 6.5h11V9a5.5 5.5 0 0 1-11 0zM10 14.5V18",
  user: "M10 3a3.2 3.2 0 1 0 0 6.4A3.2 3.2 0 0 0 10 3zM3.5 17c.5-6 12.5-6 13 0",
  sql: "M4 5c0-3.3 12-3.3 12 0S4 8.3 4 5v10c0 3.3 12 3.3 12 0V5M4 10c0 3.3 12 3.3 12 0",
  cluster: "M8 2.5h4v4H8zM2.5 13.5h4v4h-4zM13.5 13.5h4v4h-4zM10 6.5V10M4.5 13.5V10h11v3.5",
  policy: "M3 6h7m4 0h3M3 14h3m4 0h7M12 4v4M8 12v4",
  schedule: "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15zM10 6v4l3 2",
  device: "M5.5 5.5h9v9h-9zM8 2.5v3M12 2.5v3M8 14.5v3M12 14.5v3M2.5 8h3M2.5 12h3M14.5 8h3M14.5 12h3",
  forward: "M3 15c0-5 3-7 13-7M12.5 4l4 4-4 4",
  mqtt: "M4 4a12 12 0 0 1 12 12M4 9.5a6.5 6.5 0 0 1 6.5 6.5M4.5 15.5h.1",
  vhost: "M10 3l7.5 4-7.5 4-7.5-4zM2.5 12.5l7.5 4 7.5-4",
  manual: "M10 5.5C8 4 5.5 3.5 2.5 4v11c3-.5 5.5 0 7.5 1.5 2-1.5 4.5-2 7.5-1.5V4c-3-.5-5.5 0-7.5 1.5zv11",
  search: "M9 3.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11zM13 13l4 4",
  alert: "M10 3 2 17h16zM10 8.5v4M10 14.8v.1",
  chevron: "m8 5 5 5-5 5",
};

export const icon = (name) => h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": true }, h("path", { d: paths[name] }));
