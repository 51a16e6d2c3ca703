// The module `agentc:fs`.

import {
  decodeName, toBoolean, toEncoding, toId, toInteger, toLength, toMode, toOptionalMode, toOptions,
  toPath,
} from "./arguments.js";
import { callHost } from "./bridge.js";
import { Dirent, Stats } from "./entries.js";
import {
  FileHandle, appendFileSync, openSync, readFileSync, requestStats, writeFileSync,
} from "./files.js";

export { constants } from "./constants.js";
export { Dirent, Stats } from "./entries.js";
export {
  FileHandle, appendFileSync, closeSync, fdatasyncSync, fstatSync, fsyncSync, ftruncateSync,
  openSync, readFileSync, readSync, writeFileSync, writeSync,
} from "./files.js";

// As in agentc, the classes are also globals.
for (const [name, value] of Object.entries({ Dirent, FileHandle, Stats })) {
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
}

// Return the `Stats` of `path`, or undefined if it is missing and `throwIfNoEntry` is false.
function requestOptionalStats(operation, path, options) {
  try {
    return requestStats(operation, toPath(path), options);
  } catch (error) {
    // As in Node, `throwIfNoEntry: false` suppresses ENOTDIR for `stat` but not for `lstat`.
    const missing = error?.code === "ENOENT" || (error?.code === "ENOTDIR" && operation === "stat");
    if (!missing || options?.throwIfNoEntry !== false) throw error;
  }
}

// Run `operation` on `path`, and return the resulting path in the encoding from `options`.
function requestPath(operation, path, options) {
  const encoding = toEncoding(toOptions(options).encoding, "utf8");
  return decodeName(callHost([operation, toPath(path), encoding])[0], encoding);
}

// Set the `uid` and `gid` of `path`. `operation` is "chown" or "lchown".
function setOwner(operation, path, uid, gid) {
  callHost([operation, toPath(path), toId(uid, "uid"), toId(gid, "gid")]);
}

export function copyFileSync(source, destination, mode) {
  callHost(["copyFile", toPath(source), toPath(destination), toInteger(mode ?? 0, "mode", 0, 7)]);
}

export function mkdirSync(path, options) {
  const { recursive, mode } = typeof options === "object" ? (options ?? {}) : { mode: options };
  const request = ["mkdir", toPath(path), toBoolean(recursive, "recursive"), toOptionalMode(mode)];
  return callHost(request)[0];
}

export function readdirSync(path, options) {
  const { encoding, recursive, withFileTypes } = toOptions(options);
  const hostEncoding = toEncoding(encoding, "utf8");
  const request = [
    "readdir", toPath(path), hostEncoding, Boolean(recursive), Boolean(withFileTypes),
  ];
  const [hostNames, modes, parents] = callHost(request);
  const names = hostEncoding === "buffer"
    ? hostNames.map((name) => decodeName(name, hostEncoding))
    : hostNames;
  if (!withFileTypes) return names;
  return names.map((name, i) => new Dirent(name, parents[recursive ? i : 0], modes[i]));
}

export function rmSync(path, options) {
  const { recursive, force } = toOptions(options);
  callHost(["rm", toPath(path), toBoolean(recursive, "recursive"), toBoolean(force, "force")]);
}

export function rmdirSync(path, options) {
  callHost(["rmdir", toPath(path), toBoolean(toOptions(options).recursive, "recursive")]);
}

export function accessSync(path, mode) {
  callHost(["access", toPath(path), toInteger(mode ?? 0, "mode", 0, 7)]);
}

export const chmodSync = (path, mode) => callHost(["chmod", toPath(path), toMode(mode)]);
export const chownSync = (path, uid, gid) => setOwner("chown", path, uid, gid);
export const lchownSync = (path, uid, gid) => setOwner("lchown", path, uid, gid);
export const lstatSync = (path, options) => requestOptionalStats("lstat", path, options);
export const mkdtempSync = (prefix, options) => requestPath("mkdtemp", prefix, options);
export const readlinkSync = (path, options) => requestPath("readlink", path, options);
export const renameSync = (from, to) => callHost(["rename", toPath(from), toPath(to)]);
export const statSync = (path, options) => requestOptionalStats("stat", path, options);
export const symlinkSync = (target, path) => callHost(["symlink", toPath(target), toPath(path)]);
export const truncateSync = (path, len) => callHost(["truncate", toPath(path), toLength(len)]);
export const unlinkSync = (path) => callHost(["unlink", toPath(path)]);

// Return an async wrapper of `operation`. It runs synchronously; only its result is deferred.
const promisify = (operation) => async (first, second, third) => operation(first, second, third);

export const access = promisify(accessSync);
export const appendFile = promisify(appendFileSync);
export const chmod = promisify(chmodSync);
export const chown = promisify(chownSync);
export const copyFile = promisify(copyFileSync);
export const lchown = promisify(lchownSync);
export const lstat = async (path, options) => requestStats("lstat", toPath(path), options);
export const mkdir = promisify(mkdirSync);
export const mkdtemp = promisify(mkdtempSync);
export const open = async (path, flags, mode) => new FileHandle(openSync(path, flags, mode));
export const readdir = promisify(readdirSync);
export const readFile = promisify(readFileSync);
export const readlink = promisify(readlinkSync);
export const rename = promisify(renameSync);
export const rm = promisify(rmSync);
export const rmdir = promisify(rmdirSync);
export const stat = promisify(statSync);
export const symlink = promisify(symlinkSync);
export const truncate = promisify(truncateSync);
export const unlink = promisify(unlinkSync);
export const writeFile = promisify(writeFileSync);
