// Descriptor operations, whole-file operations and `FileHandle`.

import {
  toBoolean, toBytes, toData, toDescriptor, toEncoding, toFlags, toId, toInteger, toLength, toMode,
  toOptionalMode, toOptions, toPath, toPosition,
} from "./arguments.js";
import { callHost, makeError } from "./bridge.js";
import { constants } from "./constants.js";
import { Stats } from "./entries.js";

// Return the `Stats` from running `operation` on `file`, a validated path or descriptor.
export function requestStats(operation, file, options) {
  if (options?.bigint) {
    throw makeError(Error, "operation is unsupported: bigint stats", { code: "ENOTSUP" });
  }
  return new Stats(new Float64Array(callHost([operation, file]).buffer));
}

// Return `file`, a descriptor, a `FileHandle` or a path, as a descriptor or a path string.
function toFile(file) {
  if (typeof file === "number") return toDescriptor(file);
  return file instanceof FileHandle ? getDescriptor(file) : toPath(file);
}

// Return the descriptor of `handle`, or throw EBADF if it is closed.
function getDescriptor(handle) {
  if (handle.fd === -1) throw makeError(Error, "bad file descriptor -1", { code: "EBADF" });
  return handle.fd;
}

// Return the slice of `buffer` that `offset` and `length` select, and the file `position`.
// `offset` may instead be an object with those three properties.
function toRange(buffer, offset, length, position) {
  const bytes = toBytes(buffer, "buffer");
  if (typeof offset === "object" && offset !== null) ({ offset, length, position } = offset);
  const start = toInteger(offset ?? 0, "offset", 0, bytes.length);
  const remainingBytes = bytes.length - start;
  const size = toInteger(length ?? remainingBytes, "length", 0, remainingBytes);
  return [bytes.subarray(start, start + size), toPosition(position)];
}

// Write `data` to `file`, opening a path with `options.flag` or else `defaultFlag`.
function writeContent(file, data, options, defaultFlag) {
  const { encoding, flag, flush, mode } = toOptions(options);
  const { hostEncoding, content } = toData(data, encoding);
  const syncFlag = toBoolean(flush ?? false, "flush") ? constants.O_SYNC : 0;
  const flags = toFlags(flag || defaultFlag) | syncFlag;
  callHost(["writeFile", toFile(file), flags, toOptionalMode(mode), hostEncoding], content);
}

export function openSync(path, flags, mode) {
  return callHost(["open", toPath(path), toFlags(flags ?? "r"), toOptionalMode(mode)])[0];
}

export function readFileSync(file, options) {
  const { encoding, flag } = toOptions(options);
  return callHost(["readFile", toFile(file), toFlags(flag ?? "r"), toEncoding(encoding, "buffer")]);
}

export function readSync(fd, buffer, offset, length, position) {
  const [target, filePosition] = toRange(buffer, offset, length, position);
  const data = callHost(["read", toDescriptor(fd), target.length, filePosition]);
  target.set(data);
  return data.length;
}

export function writeSync(fd, data, ...rest) {
  if (typeof data === "string") {
    const { hostEncoding, content } = toData(data, rest[1]);
    return callHost(["write", toDescriptor(fd), toPosition(rest[0]), hostEncoding], content)[0];
  }
  const [source, filePosition] = toRange(data, ...rest);
  return callHost(["write", toDescriptor(fd), filePosition, "buffer"], source)[0];
}

export const writeFileSync = (file, data, options) => writeContent(file, data, options, "w");
export const appendFileSync = (file, data, options) => writeContent(file, data, options, "a");
export const closeSync = (fd) => callHost(["close", toDescriptor(fd)]);
export const fdatasyncSync = (fd) => callHost(["fdatasync", toDescriptor(fd)]);
export const fstatSync = (fd, options) => requestStats("fstat", toDescriptor(fd), options);
export const fsyncSync = (fd) => callHost(["fsync", toDescriptor(fd)]);
export const ftruncateSync = (fd, len) =>
  void callHost(["ftruncate", toDescriptor(fd), toLength(len)]);

export class FileHandle {
  #fd;

  constructor(fd) {
    this.#fd = toDescriptor(fd);
  }

  get fd() { return this.#fd; }

  async close() {
    const fd = this.#fd;
    this.#fd = -1; // the descriptor may be reused for another file
    if (fd !== -1) closeSync(fd);
  }

  async [Symbol.asyncDispose]() { await this.close(); }
  async stat(options) { return fstatSync(getDescriptor(this), options); }
  async chmod(mode) { callHost(["fchmod", getDescriptor(this), toMode(mode)]); }
  async chown(uid, gid) {
    callHost(["fchown", getDescriptor(this), toId(uid, "uid"), toId(gid, "gid")]);
  }
  async truncate(len) { ftruncateSync(getDescriptor(this), len); }
  async sync() { fsyncSync(getDescriptor(this)); }
  async datasync() { fdatasyncSync(getDescriptor(this)); }
  async readFile(options) { return readFileSync(this, options); }
  async writeFile(data, options) { writeFileSync(this, data, options); }

  async read(buffer, ...rest) {
    if (!ArrayBuffer.isView(buffer)) {
      rest = [toOptions(buffer)];
      buffer = rest[0].buffer ?? new Uint8Array(16384);
    }
    return { bytesRead: readSync(getDescriptor(this), buffer, ...rest), buffer };
  }

  async write(buffer, ...rest) {
    return { bytesWritten: writeSync(getDescriptor(this), buffer, ...rest), buffer };
  }
}
