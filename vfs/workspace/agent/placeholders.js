// The placeholder for a schema, a tool or an evaluator, none of which a workspace interprets.
// modules.py appends an export of it under every identifier that the definition contains.

// Return the property `key` of the placeholder.
function getProperty(target, key) {
  if (key === "then") return undefined; // `await` would otherwise never finish.
  if (key === Symbol.iterator) return function* () { yield placeholder; };
  if (key === Symbol.toPrimitive) {
    return () => {
      throw new TypeError("schemas, tools and evaluators are not evaluated, so they have no text");
    };
  }
  return placeholder;
}

const placeholder = new Proxy(function () {}, {
  get: getProperty,
  apply: () => placeholder,
  construct: () => placeholder,
});

export const isPlaceholder = (value) => value === placeholder;
export default placeholder;
