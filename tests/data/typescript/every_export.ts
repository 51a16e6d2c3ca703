// Calls every export in an empty working directory, and returns each step's result or error.
// Node also runs this script, with the import replaced by its own `fs`.

import * as fs from "agentc:fs";

const { constants: c } = fs;
const ENCODINGS = ["utf8", "utf-8", "hex", "base64", "latin1", "binary", "ascii"] as const;
const TEXTS = [
  "", "plain", "a\0b", "é€😀", "\ufeffmark", "\ud800 \udc80 \udfff", "6162636", "61zz62", "YQ", "YWI=",
  "YW Jj\nZA==", "-_-_", "YQ==YQ==", "Y", "Y*W*J*j",
];
const BYTES = [
  [0, 127, 128, 255], [0xef, 0xbb, 0xbf, 65], [0xe2, 0x82], [0xed, 0xa0, 0x80], [0xc0, 0x80],
  [0xf0, 0x9f, 0x98, 65], [0xf4, 0x90, 0x80, 0x80],
];
const FLAGS = [
  ..."r r+ rs rs+ sr w w+ wx wx+ xw a a+ ax ax+ as as+ xa+ rw".split(" "),
  c.O_RDWR | c.O_CREAT, c.O_WRONLY | c.O_TRUNC, c.O_WRONLY | c.O_APPEND,
];

const makeBytes = (...values: number[]) => new Uint8Array(values);
const readText = (path: string) => fs.readFileSync(path, "utf8");
const getPermissions = (path: string) => fs.statSync(path).mode & 0o777;
const getBasename = (path: string) => path.split("/").at(-1);
const bypassTypeCheck = (value: unknown) => value as never;

function toJsonValue(value: unknown): unknown {
  if (value instanceof Uint8Array) return { bytes: [...value] };
  if (typeof value !== "object" || value === null) return value ?? null;
  if (Array.isArray(value)) return value.map(toJsonValue);
  return Object.entries(value).map(toJsonValue).sort();
}

function getFileTypes(entry: fs.Typed) {
  const special = [entry.isFIFO(), entry.isSocket(), entry.isBlockDevice(), entry.isCharacterDevice()];
  return [entry.isFile(), entry.isDirectory(), entry.isSymbolicLink(), ...special];
}

function summarizeStats(stats: fs.Stats) {
  const numbers = [
    stats.dev, stats.ino, stats.uid, stats.gid, stats.rdev, stats.blksize, stats.blocks,
    stats.birthtimeMs,
  ];
  const recent = [
    stats.atimeMs, stats.mtimeMs, stats.ctimeMs, +stats.atime, +stats.mtime, +stats.ctime,
  ].map((time) => Math.abs(time - Date.now()) < 600_000);
  const rest = [numbers.map(Number.isFinite), recent, stats.birthtime instanceof Date];
  const fileFields = stats.isFile() && [stats.size, stats.nlink];
  return [stats instanceof fs.Stats, getFileTypes(stats), stats.mode, fileFields, rest];
}

const summarizeEntries = (dirents: fs.Dirent[]) =>
  dirents.map((entry) =>
    [entry.parentPath, entry.name, entry instanceof fs.Dirent, getFileTypes(entry)].join(),
  ).sort();

export async function main(cwd: string) {
  const results: Record<string, unknown> = {};

  async function runStep(name: string, run: () => unknown) {
    if (name in results) throw new Error(`duplicate step name: ${name}`);
    try {
      results[name] = toJsonValue(await run());
    } catch (error) {
      const { code, name: errorName } = error as fs.FilesystemError;
      results[name] = `${errorName} ${code}`;
    }
  }

  // Each case runs with the promise API and with the synchronous API, in separate directories.
  for (const directory of ["promise", "sync"]) {
    const syncExports = Object.entries(fs).map(([name]) => [name, Reflect.get(fs, `${name}Sync`)]);
    const api: typeof fs = directory === "promise" ? fs : Object.fromEntries(syncExports);
    const file = `${directory}/file`, symlinkPath = `${directory}/link`;
    const subdirectory = `${directory}/sub`, missing = `${directory}/missing`;
    const cases: Record<string, () => unknown> = {
      mkdir: async () => [await api.mkdir(directory), getPermissions(directory)][1],
      "mkdir recursive": async () => [
        await api.mkdir(`${subdirectory}/a/b`, { recursive: true }),
        getPermissions(subdirectory),
      ][1],
      "mkdir mode": async () =>
        [await api.mkdir(`${directory}/own`, 0o700), getPermissions(`${directory}/own`)][1],
      "mkdir existing": () => api.mkdir(directory),
      "mkdir missing parent": () => api.mkdir(`${missing}/x`),
      mkdtemp: async () => {
        const path = await api.mkdtemp(`${directory}/t-`);
        const isValidName = /^t-[a-zA-Z0-9]{6}$/.test(getBasename(path)!);
        return [isValidName, getPermissions(path), await api.rmdir(path)];
      },
      writeFile: async () =>
        [await api.writeFile(file, "one"), await api.readFile(file), getPermissions(file)],
      "writeFile wx": () => api.writeFile(file, "", { flag: "wx" }),
      "writeFile r+": async () => [await api.writeFile(file, "O", { flag: "r+" }), readText(file)],
      "writeFile mode": async () => [
        await api.writeFile(`${subdirectory}/m`, "", { mode: "600" }),
        getPermissions(`${subdirectory}/m`),
      ],
      "writeFile view": async () => {
        await api.writeFile(`${subdirectory}/v`, new DataView(makeBytes(1, 2, 3, 4).buffer, 1, 2));
        await api.appendFile(`${subdirectory}/v`, new Uint16Array([0x0605, 0x0807]).subarray(1));
        return api.readFile(`${subdirectory}/v`, null);
      },
      "writeFile number": () => api.writeFile(file, bypassTypeCheck(5)),
      "writeFile directory": () => api.writeFile(directory, ""),
      appendFile: async () => [await api.appendFile(file, "2074776f", "hex"), readText(file)],
      "readFile options": () => api.readFile(file, { encoding: "base64", flag: "r+" }),
      "readFile missing": () => api.readFile(missing),
      "readFile below a file": () => api.readFile(`${file}/x`),
      "readFile directory": () => api.readFile(directory),
      "readFile encoding": () => api.readFile(file, bypassTypeCheck("klingon")),
      access: () => api.access(file, c.R_OK | c.W_OK),
      "access X_OK": () => api.access(file, c.X_OK),
      "access missing": () => api.access(missing),
      symlink: () => api.symlink(`${cwd}/${file}`, symlinkPath),
      "symlink existing": () => api.symlink("x", symlinkPath),
      readlink: async () => getBasename(await api.readlink(symlinkPath)),
      "readlink bytes": async () => (await api.readlink(symlinkPath, "buffer")).subarray(-4),
      "readlink of a file": () => api.readlink(file),
      stat: async () =>
        [summarizeStats(await api.stat(symlinkPath)), summarizeStats(await api.stat(directory))],
      lstat: async () => summarizeStats(await api.lstat(symlinkPath)),
      "stat throwIfNoEntry": () => api.stat(missing, { throwIfNoEntry: false }),
      "stat throwIfNoEntry below a file": () => api.stat(`${file}/x`, { throwIfNoEntry: false }),
      "lstat throwIfNoEntry": () =>
        Reflect.apply(api.lstat, null, [missing, { throwIfNoEntry: false }]),
      "lstat throwIfNoEntry below a file": () =>
        Reflect.apply(api.lstat, null, [`${file}/x`, { throwIfNoEntry: false }]),
      "stat empty": () => api.stat(""),
      "stat long": () => api.stat("x".repeat(100_000)),
      "stat number": () => api.stat(bypassTypeCheck(1)),
      chmod: async () => [await api.chmod(symlinkPath, 0o640), getPermissions(file)],
      "chmod text": () => api.chmod(file, "rwx"),
      chown: async () => api.chown(file, fs.statSync(file).uid, -1),
      "chown range": () => api.chown(file, -2, 0),
      lchown: async () => api.lchown(symlinkPath, -1, fs.lstatSync(symlinkPath).gid),
      "lchown missing": () => api.lchown(missing, -1, -1),
      copyFile: async () => [
        await api.copyFile(file, `${directory}/copy`, c.COPYFILE_FICLONE),
        getPermissions(`${directory}/copy`),
      ],
      "copyFile EXCL": () => api.copyFile(file, `${directory}/copy`, c.COPYFILE_EXCL),
      truncate: async () =>
        [await api.truncate(`${directory}/copy`, 9), await api.readFile(`${directory}/copy`)],
      "truncate all": async () =>
        [await api.truncate(`${directory}/copy`), readText(`${directory}/copy`)],
      rename: () => api.rename(`${directory}/copy`, `${directory}/é😀`),
      "rename onto a directory": () => api.rename(file, subdirectory),
      readdir: () => api.readdir(directory),
      "readdir hex": () => api.readdir(directory, "hex"),
      "readdir bytes": async () =>
        (await api.readdir(directory, { encoding: "buffer" })).map((n) => [...n]),
      "readdir recursive": async () => (await api.readdir(directory, { recursive: true })).sort(),
      "readdir types": async () =>
        summarizeEntries(await api.readdir(directory, { withFileTypes: true })),
      "readdir both": async () =>
        summarizeEntries(await api.readdir(directory, { withFileTypes: true, recursive: true })),
      "readdir file": () => api.readdir(file),
      unlink: async () => [await api.unlink(symlinkPath), readText(file)],
      "unlink directory": () => api.unlink(subdirectory),
      "rmdir non-empty": () => api.rmdir(subdirectory),
      "rmdir file without options": () => api.rmdir(file),
      "rmdir file": () => api.rmdir(file, { recursive: true }),
      "rmdir recursive": async () =>
        [await api.rmdir(subdirectory, { recursive: true }), await api.readdir(directory)],
      "rm missing": () => api.rm(missing),
      "rm force": () => api.rm(missing, { force: true }),
      "rm option": () => api.rm(file, { force: bypassTypeCheck("yes") }),
      rm: async () =>
        [await api.rm(file), await api.rm(directory, { recursive: true }), await api.readdir(".")],
    };
    for (const [name, run] of Object.entries(cases)) await runStep(`${directory} ${name}`, run);
  }

  for (const encoding of ENCODINGS) {
    for (const value of TEXTS) {
      await runStep(`write ${encoding} ${JSON.stringify(value)}`, () => {
        fs.writeFileSync("coded", value, encoding);
        return fs.readFileSync("coded");
      });
    }
    for (const values of BYTES) {
      fs.writeFileSync("coded", makeBytes(...values));
      await runStep(`read ${encoding} ${values}`, () => fs.readFileSync("coded", encoding));
    }
  }

  for (const flags of FLAGS) {
    for (const exists of [false, true]) {
      const name = `open ${flags} ${exists}`;
      let fd: number | undefined;
      fs.rmSync("flagged", { force: true });
      if (exists) fs.writeFileSync("flagged", "old");
      await runStep(name, () => typeof (fd = fs.openSync("flagged", flags)));
      if (fd === undefined) continue;
      await runStep(`${name} write`, () => fs.writeSync(fd!, "N"));
      await runStep(`${name} read`, () => fs.readSync(fd!, makeBytes(0, 0, 0, 0), 0, 4, 0));
      await runStep(`${name} close`, () => [fs.closeSync(fd!), readText("flagged")]);
    }
  }

  const fd = fs.openSync("numbered", "w+", 0o600), buffer = new Uint8Array(6);
  const handle = await fs.open("held", "w+"), nonUtf8Name = makeBytes(110, 0xff);
  const largeText = "é0123456".repeat(30_000);
  const cases: Record<string, () => unknown> = {
    writeSync: () => [
      fs.writeSync(fd, "héllo"), fs.writeSync(fd, "41", 0, "hex"),
      fs.writeSync(fd, makeBytes(1, 2, 3), 1), fs.writeSync(fd, makeBytes(4, 5, 6), 1, 1, 10),
      fs.writeSync(fd, makeBytes(7, 8), { length: 1 }),
      fs.readFileSync("numbered"),
    ],
    readSync: () =>
      [fs.readSync(fd, buffer, 1, 2, 0), fs.readSync(fd, buffer, { offset: 3 }), buffer],
    "readSync bigint": () => [fs.readSync(fd, buffer, 0, 6, 1n), fs.readSync(fd, buffer), buffer],
    "readSync range": () => fs.readSync(fd, buffer, 4, 3, 0),
    "writeSync range": () => fs.writeSync(fd, buffer, 7),
    "whole by descriptor": () =>
      [fs.writeFileSync(fd, "a"), fs.appendFileSync(fd, "b"), fs.readFileSync(fd)],
    ftruncateSync: () => [fs.ftruncateSync(fd, 2), summarizeStats(fs.fstatSync(fd))],
    fsyncSync: () => [fs.fsyncSync(fd), fs.fdatasyncSync(fd), fs.closeSync(fd)],
    "closeSync again": () => fs.closeSync(fd),
    "fstatSync closed": () => fs.fstatSync(fd),
    "handle write": async () => [
      handle instanceof fs.FileHandle, await handle.write("abc"), await handle.writeFile("ZGVm", "base64"),
      (await handle.write(makeBytes(65, 66), 1, 1, 0)).bytesWritten, readText("held"),
    ],
    "handle read": async () => [
      (await handle.read(buffer, 0, 2, 1)).bytesRead, (await handle.read()).buffer.length,
      (await handle.read({ buffer, offset: 2, position: 4 })).buffer === buffer, buffer,
      (await handle.read(buffer, { position: 3 })).bytesRead,
    ],
    "handle changes": async () => [
      await handle.chmod(0o600), await handle.chown(-1, -1), await handle.truncate(4),
      await handle.sync(), await handle.datasync(), summarizeStats(await handle.stat()),
    ],
    "handle readFile": async () => {
      const other = await fs.open("held");
      await other.read(makeBytes(0));
      return [await other.readFile("utf8"), await fs.readFile(other), await other.close()];
    },
    "handle close": async () => [await handle.close(), await handle.close(), handle.fd],
    "handle closed": () => handle.stat(),
    "rejects and does not throw": () => fs.stat(bypassTypeCheck(null)).catch(() => "rejected"),
    throwIfNoEntry: () =>
      [fs.statSync, fs.lstatSync].map((stat) => stat("no", { throwIfNoEntry: false })),
    "name in bytes": () => [
      fs.writeFileSync(nonUtf8Name, "odd"), fs.readdirSync(".", "latin1"),
      fs.unlinkSync(nonUtf8Name),
    ],
    "UTF-8 name in bytes": () => [fs.writeFileSync(makeBytes(0xc3, 0xa9), "e"), readText("é")],
    "lone surrogate in a name": () => [fs.writeFileSync("\ud800", "s"), readText("\ufffd")],
    large: () =>
      [fs.writeFileSync("big", largeText), readText("big") === largeText, fs.readFileSync("big").length],
    constants: () =>
      [c.S_IFMT, c.S_IFLNK, c.S_IRWXU, c.S_IWOTH, c.O_EXCL, c.F_OK, c.COPYFILE_FICLONE_FORCE],

    "differs: mkdir result": () => fs.mkdirSync("made")?.startsWith("/"),
    "differs: mkdtemp result": () => fs.mkdtempSync("t").startsWith("/"),
    "differs: relative symlink": () => [fs.symlinkSync("held", "made/l"), readText("made/l")][1],
    "differs: readlink result": () => fs.readlinkSync("made/l").startsWith("/"),
    "differs: rm of a non-empty directory": () => fs.rmSync("made"),
    "differs: rm of an empty directory": () => [fs.unlinkSync("made/l"), fs.rmSync("made")].length,
    "differs: umask": () =>
      [fs.writeFileSync("open", "", { mode: 0o666 }), getPermissions("open")][1],
    "differs: NUL": () => fs.statSync("a\0b"),
    "differs: open a directory": () => typeof fs.openSync("."),
    "differs: copy onto itself": () => fs.copyFileSync("held", "held"),
    "differs: utf16le": () => fs.readFileSync("é", bypassTypeCheck("utf16le") as "utf8"),
    "differs: bigint": () => typeof fs.statSync("held", bypassTypeCheck({ bigint: true }))!.size,
    "differs: name that is not UTF-8": () => {
      fs.writeFileSync(nonUtf8Name, "");
      return fs.readdirSync(".").find((name) => name.length === 2 && name[0] === "n");
    },
  };
  for (const [name, run] of Object.entries(cases)) await runStep(name, run);
  return results;
}
