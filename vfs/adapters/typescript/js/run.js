// Loads the component and calls its exports on behalf of guest.py.

import "agentc:fs";

const { parse, stringify } = JSON;
const MAX_FIELD_LENGTH = 16384;
let exported;

// Return `fields` as an array of JSON text followed by byte blobs. In the JSON, each blob is
// replaced by the placeholder `{ [marker]: index }`.
function encodeReply(marker, fields) {
  const parts = [""];
  parts[0] = stringify(fields, (key, value) => {
    if (value instanceof ArrayBuffer) value = new Uint8Array(value);
    if (!ArrayBuffer.isView(value)) return value;
    parts.push(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
    return { [marker]: parts.length - 1 };
  });
  return parts;
}

// Return the name, message, code and stack of the value `thrown`, as strings of bounded length.
function describeException(thrown) {
  try {
    const { name, message, code, stack } = Object(thrown);
    const fields = [name ?? "", message ?? thrown, code ?? "", stack ?? ""];
    return fields.map((field) => String(field).slice(0, MAX_FIELD_LENGTH));
  } catch {
    return ["", "an exception that cannot be converted to a string", "", ""];
  }
}

// Call the export that the JSON `request` names, or load the component if `request` is undefined.
// `blobs` are the byte arguments, whose placeholders have the key `marker`. Return the reply.
export async function runRequest(marker, request, ...blobs) {
  let failureStatus = "thrown";
  try {
    if (request === undefined) {
      // The first import of start.js calls `linked`, only after the component is parsed and linked.
      failureStatus = "unlinked";
      globalThis.linked = () => {
        failureStatus = "thrown";
        delete globalThis.linked;
      };
      ({ exported } = await import("./start.js"));
      return encodeReply(marker, ["returned"]);
    }
    const restoreBlob = (key, value) => blobs[value?.[marker]] ?? value;
    const [name, values] = parse(request, blobs.length ? restoreBlob : undefined);
    const target = exported[name];
    if (typeof target !== "function") return encodeReply(marker, ["missing", "", name]);
    return encodeReply(marker, ["returned", await target(...values)]);
  } catch (thrown) {
    return encodeReply(marker, [failureStatus, ...describeException(thrown)]);
  }
}
