export async function load(url, context, next) {
  if (!url.startsWith("http://127.0.0.1:")) return next(url, context);
  return { format: "module", source: await (await fetch(url)).text(), shortCircuit: true };
}
