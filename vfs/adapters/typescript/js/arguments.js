// Node's argument rules. Each `to*` function validates one argument and returns the host's form.

import { makeError } from "./bridge.js";
import { constants } from "./constants.js";

const { O_RDONLY, O_WRONLY, O_RDWR, O_CREAT, O_EXCL, O_TRUNC, O_APPEND, O_SYNC } = constants;
const PATH_TRUNCATION_LENGTH = 4097;
const NO_OPTIONS = Object.freeze({});
// U+DC80 to U+DCFF are excluded: they escape the bytes of a name that is not valid UTF-8.
const INVALID_SURROGATE = /[\ud800-\udc7f\udd00-\udfff]/gu;

const ENCODINGS = new Map([
  ...["utf8", "hex", "base64", "latin1", "ascii", "buffer"].map((name) => [name, name]),
  ["utf-8", "utf8"],
  ["binary", "latin1"],
]);

const FLAGS = new Map();
for (const [names, flags] of [
  ["r", O_RDONLY],
  ["rs sr", O_RDONLY | O_SYNC],
  ["w", O_WRONLY | O_CREAT | O_TRUNC],
  ["wx xw", O_WRONLY | O_CREAT | O_TRUNC | O_EXCL],
  ["a", O_WRONLY | O_CREAT | O_APPEND],
  ["as sa", O_WRONLY | O_CREAT | O_APPEND | O_SYNC],
  ["ax xa", O_WRONLY | O_CREAT | O_APPEND | O_EXCL],
]) {
  for (const name of names.split(" ")) {
    FLAGS.set(name, flags).set(`${name}+`, (flags & ~O_WRONLY) | O_RDWR);
  }
}

// Return the error for the argument `name`, whose type is not `expectedType`.
export function makeTypeError(name, expectedType) {
  return makeError(TypeError, `${name} must be ${expectedType}`, { code: "ERR_INVALID_ARG_TYPE" });
}

// Return the error for the argument `name`, whose `value` is invalid.
function makeValueError(name, value) {
  const message = `invalid ${name}: ${String(value)}`;
  return makeError(TypeError, message, { code: "ERR_INVALID_ARG_VALUE" });
}

export function toInteger(value, name, min = 0, max = Number.MAX_SAFE_INTEGER) {
  if (typeof value !== "number") throw makeTypeError(name, "a number");
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  const message = `${name} must be an integer from ${min} to ${max}: ${value}`;
  throw makeError(RangeError, message, { code: "ERR_OUT_OF_RANGE" });
}

export function toBoolean(value = false, name) {
  if (typeof value !== "boolean") throw makeTypeError(name, "a boolean");
  return value;
}

export const toDescriptor = (fd) => toInteger(fd, "fd", 0, 2 ** 31 - 1);
export const toId = (id, name) => (id === 2 ** 32 - 1 ? -1 : toInteger(id, name, -1, 2 ** 32 - 1));
export const toLength = (size = 0) => Math.max(0, toInteger(size, "len", Number.MIN_SAFE_INTEGER));

// Return `position` as a number, or null for the descriptor's current position.
export function toPosition(position) {
  if (typeof position === "bigint") position = Number(position);
  return position == null || position === -1 ? null : toInteger(position, "position");
}

// Return `path` as a string, truncated to a length that the host still rejects as too long.
export function toPath(path) {
  if (path instanceof Uint8Array) {
    const units = Uint16Array.from(path.subarray(0, PATH_TRUNCATION_LENGTH));
    return String.fromCharCode(...units.map((byte) => (byte < 0x80 ? byte : 0xdc00 + byte)));
  }
  if (typeof path !== "string") throw makeTypeError("path", "a string or a Uint8Array");
  if (path.length > PATH_TRUNCATION_LENGTH) path = path.slice(0, PATH_TRUNCATION_LENGTH);
  return path.isWellFormed() ? path : path.replace(INVALID_SURROGATE, "\ufffd");
}

export function toMode(mode) {
  if (typeof mode === "string") {
    if (!/^[0-7]+$/.test(mode)) throw makeValueError("mode", mode);
    mode = parseInt(mode, 8);
  }
  return toInteger(mode, "mode", 0, 2 ** 32 - 1) & 0o7777;
}

export const toOptionalMode = (mode) => (mode == null ? null : toMode(mode));

export function toFlags(flags) {
  if (typeof flags === "number") return toInteger(flags, "flags");
  const numericFlags = FLAGS.get(flags);
  if (numericFlags === undefined) throw makeValueError("flags", flags);
  return numericFlags;
}

// Return the canonical name of `encoding`, or `defaultEncoding` if it is not set.
export function toEncoding(encoding, defaultEncoding) {
  if (!encoding) return defaultEncoding;
  const name = ENCODINGS.get(encoding) ?? ENCODINGS.get(String(encoding).toLowerCase());
  if (name === undefined) throw makeValueError("encoding", encoding);
  return name;
}

export function toOptions(options) {
  if (options == null) return NO_OPTIONS;
  if (typeof options === "string") return { encoding: options };
  if (typeof options !== "object") throw makeTypeError("options", "a string or an object");
  return options;
}

export function toBytes(view, name) {
  if (!ArrayBuffer.isView(view)) throw makeTypeError(name, "a typed array or a DataView");
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

// Return the `content` to send for `data`, and the `hostEncoding` that the host must apply to it.
export function toData(data, encoding) {
  const hostEncoding = toEncoding(encoding, "utf8");
  if (typeof data !== "string") return { hostEncoding: "buffer", content: toBytes(data, "data") };
  if (hostEncoding === "utf8" || hostEncoding === "buffer") {
    return { hostEncoding: "utf8", content: data.toWellFormed() };
  }
  // The other encodings look only at the low byte of each code unit.
  const toLowByte = (unit) => String.fromCharCode(unit.charCodeAt() & 255);
  return { hostEncoding, content: data.replace(/[^\0-\xff]/g, toLowByte) };
}

// Decode `name` from the host, which sends it as Latin-1 if `encoding` is "buffer".
export function decodeName(name, encoding) {
  return encoding === "buffer" ? Uint8Array.from(name, (unit) => unit.charCodeAt()) : name;
}
