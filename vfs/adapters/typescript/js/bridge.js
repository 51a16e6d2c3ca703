// The bridge to the host. The global `host` is deleted before the component runs.

const { host } = globalThis;
delete globalThis.host;

const { stringify } = JSON;
const { isArray } = Array;

// Return a new `ErrorClass` with the prefixed `message` and the properties in `fields`.
export function makeError(ErrorClass, message, fields) {
  return Object.assign(new ErrorClass(`agentc:fs: ${message}`), fields);
}

// Run `request`, `[operation, ...arguments]`, in operations.py, and return its result or throw.
// `request` is sent as JSON, which escapes NUL and lone surrogates. `data`, a Uint8Array or a
// well-formed string, is sent out of band and becomes the last argument.
export function callHost(request, data) {
  const reply = data === undefined ? host(stringify(request)) : host(stringify(request), data);
  if (typeof reply !== "object" || isArray(reply) || reply.code === undefined) return reply;
  const { message, path, ...fields } = reply;
  throw makeError(fields.errno ? Error : TypeError, message, path ? { ...fields, path } : fields);
}
