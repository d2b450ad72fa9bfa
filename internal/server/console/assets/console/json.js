// Reads JSON as tokens and does not parse it, since parsing would round long numbers and drop repeated keys.

export const mostTokens = 5000;
const longestSearched = 16 << 10;

export const tokensOf = (text) => text.match(/"(?:[^"\\]+|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/gs);

// A value can be plotted if it is a number, a boolean, or a string that holds a number.
export const isNumeric = (token) => /^(true|false|("?)-?\d+(\.\d+)?([eE][+-]?\d+)?\2)$/.test(token);

const stepText = (step) => (typeof step === "number" ? `[${step}]` : "." + (/^"[A-Za-z_]\w*"$/.test(step) ? step.slice(1, -1) : step));

// numericPaths maps the index of each token that can be plotted to its JSON path. The tokens must be valid JSON.
export function numericPaths(tokens) {
  const paths = new Map();
  const steps = []; // for each open array its current index, and for each open object its current key
  tokens.forEach((token, i) => {
    if (token === "{" || token === "[") steps.push(token === "[" ? 0 : "");
    else if (token === "}" || token === "]") steps.pop();
    else if (tokens[i + 1] === ":") steps[steps.length - 1] = token;
    else if (token === "," && typeof steps.at(-1) === "number") steps[steps.length - 1]++;
    else if (isNumeric(token)) paths.set(i, "$" + steps.map(stepText).join(""));
  });
  return paths;
}

// numericFields lists the paths that can be plotted in a body, unless it is long.
export function numericFields(body = "") {
  if (body.length > longestSearched) return [];
  try {
    JSON.parse(body);
  } catch {
    return [];
  }
  return [...numericPaths(tokensOf(body)).values()];
}
