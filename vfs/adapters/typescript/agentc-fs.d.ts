/// <reference lib="esnext.disposable" />

declare const Dirent: typeof import("agentc:fs").Dirent;
type Dirent<Name = string> = import("agentc:fs").Dirent<Name>;
declare const FileHandle: typeof import("agentc:fs").FileHandle;
type FileHandle = import("agentc:fs").FileHandle;
declare const Stats: typeof import("agentc:fs").Stats;
type Stats = import("agentc:fs").Stats;

declare module "agentc:fs" {
  export type Path = string | Uint8Array;
  export type Encoding = "utf8" | "utf-8" | "hex" | "base64" | "latin1" | "binary" | "ascii";
  /** Permission bits, as a number or in octal digits. */
  export type Mode = number | string;
  /** Such as "r", "w+" or "ax", or a number made of `constants.O_*`. */
  export type Flags = number | string;
  export type Data = string | ArrayBufferView;
  /** `null` and -1 select the descriptor's current position. */
  export type Position = number | bigint | null;
  export type AsBytes = { encoding?: null; flag?: Flags } | null;
  export type AsText = { encoding: Encoding; flag?: Flags } | Encoding;
  export type NameAsBytes = { encoding: "buffer" } | "buffer";
  export type NameAsText = { encoding?: Encoding | null } | Encoding | null;
  export type WriteOptions =
    { encoding?: Encoding | null; mode?: Mode; flag?: Flags; flush?: boolean } | Encoding | null;
  export type MkdirOptions = { recursive?: boolean; mode?: Mode } | Mode | null;
  export type Listing<Typed, As> = { recursive?: boolean } & As &
    (Typed extends true ? { withFileTypes: true } : { withFileTypes?: false });
  export type Text = { encoding?: Encoding | null };
  export type Bytes = { encoding: "buffer" };
  export type Range = { offset?: number; length?: number; position?: Position };

  /** The error that a failed call throws. The message starts with "agentc:fs: ". */
  export interface FilesystemError extends Error {
    code: string;
    errno?: number;
    path?: string;
  }

  export interface Typed {
    isFile(): boolean;
    isDirectory(): boolean;
    isSymbolicLink(): boolean;
    isFIFO(): boolean;
    isSocket(): boolean;
    isBlockDevice(): boolean;
    isCharacterDevice(): boolean;
  }

  export interface Dirent<Name = string> extends Typed {}
  export class Dirent<Name = string> {
    private constructor();
    name: Name;
    parentPath: string;
  }

  export interface Stats extends Typed {}
  export class Stats {
    private constructor();
    dev: number;
    mode: number;
    nlink: number;
    uid: number;
    gid: number;
    rdev: number;
    blksize: number;
    ino: number;
    size: number;
    blocks: number;
    atimeMs: number;
    mtimeMs: number;
    ctimeMs: number;
    birthtimeMs: number;
    readonly atime: Date;
    readonly mtime: Date;
    readonly ctime: Date;
    readonly birthtime: Date;
    isDir(): boolean;
    isSymlink(): boolean;
  }

  export class FileHandle {
    private constructor();
    /** -1 once closed. */
    readonly fd: number;
    close(): Promise<void>;
    [Symbol.asyncDispose](): Promise<void>;
    stat(): Promise<Stats>;
    chmod(mode: Mode): Promise<void>;
    chown(uid: number, gid: number): Promise<void>;
    truncate(length?: number): Promise<void>;
    sync(): Promise<void>;
    datasync(): Promise<void>;
    readFile(options?: AsBytes): Promise<Uint8Array>;
    readFile(options: AsText): Promise<string>;
    writeFile(data: Data, options?: WriteOptions): Promise<void>;
    read<T extends ArrayBufferView>(
      buffer: T, offset?: number | Range | null, length?: number | null, position?: Position,
    ): Promise<{ bytesRead: number; buffer: T }>;
    read<T extends ArrayBufferView = Uint8Array>(
      options?: Range & { buffer?: T },
    ): Promise<{ bytesRead: number; buffer: T }>;
    write<T extends ArrayBufferView>(
      buffer: T, offset?: number | Range | null, length?: number | null, position?: Position,
    ): Promise<{ bytesWritten: number; buffer: T }>;
    write(
      text: string, position?: Position, encoding?: Encoding,
    ): Promise<{ bytesWritten: number; buffer: string }>;
  }

  export const constants: Readonly<Record<
    | `${"F" | "R" | "W" | "X"}_OK`
    | `O_${"RDONLY" | "WRONLY" | "RDWR" | "CREAT" | "EXCL" | "TRUNC" | "APPEND" | "NOFOLLOW"}`
    | `O_${"SYNC" | "DSYNC"}`
    | `S_IF${"MT" | "IFO" | "CHR" | "DIR" | "BLK" | "REG" | "LNK" | "SOCK"}`
    | `S_I${"R" | "W" | "X"}${"USR" | "GRP" | "OTH"}`
    | `S_IRWX${"U" | "G" | "O"}`
    | `COPYFILE_${"EXCL" | "FICLONE" | "FICLONE_FORCE"}`,
    number
  >>;

  export function access(path: Path, mode?: number): Promise<void>;
  export function appendFile(
    file: Path | FileHandle, data: Data, options?: WriteOptions,
  ): Promise<void>;
  export function chmod(path: Path, mode: Mode): Promise<void>;
  export function chown(path: Path, uid: number, gid: number): Promise<void>;
  export function copyFile(source: Path, destination: Path, mode?: number): Promise<void>;
  export function lchown(path: Path, uid: number, gid: number): Promise<void>;
  export function lstat(path: Path): Promise<Stats>;
  export function mkdir(path: Path, options?: MkdirOptions): Promise<string>;
  export function mkdtemp(prefix: Path, options?: NameAsText): Promise<string>;
  export function mkdtemp(prefix: Path, options: NameAsBytes): Promise<Uint8Array>;
  export function open(path: Path, flags?: Flags, mode?: Mode): Promise<FileHandle>;
  export function readdir(
    path: Path, options?: Listing<false, Text> | Encoding | null,
  ): Promise<string[]>;
  export function readdir(
    path: Path, options: Listing<false, Bytes> | "buffer",
  ): Promise<Uint8Array[]>;
  export function readdir(path: Path, options: Listing<true, Text>): Promise<Dirent[]>;
  export function readdir(path: Path, options: Listing<true, Bytes>): Promise<Dirent<Uint8Array>[]>;
  export function readFile(file: Path | FileHandle, options?: AsBytes): Promise<Uint8Array>;
  export function readFile(file: Path | FileHandle, options: AsText): Promise<string>;
  export function readlink(path: Path, options?: NameAsText): Promise<string>;
  export function readlink(path: Path, options: NameAsBytes): Promise<Uint8Array>;
  export function rename(from: Path, to: Path): Promise<void>;
  export function rm(path: Path, options?: { recursive?: boolean; force?: boolean }): Promise<void>;
  export function rmdir(path: Path, options?: { recursive?: boolean }): Promise<void>;
  export function stat(path: Path): Promise<Stats>;
  export function stat(path: Path, options: { throwIfNoEntry?: boolean }): Promise<Stats | undefined>;
  export function symlink(target: Path, path: Path, type?: string | null): Promise<void>;
  export function truncate(path: Path, length?: number): Promise<void>;
  export function unlink(path: Path): Promise<void>;
  export function writeFile(
    file: Path | FileHandle, data: Data, options?: WriteOptions,
  ): Promise<void>;

  export function accessSync(path: Path, mode?: number): void;
  export function appendFileSync(file: Path | number, data: Data, options?: WriteOptions): void;
  export function chmodSync(path: Path, mode: Mode): void;
  export function chownSync(path: Path, uid: number, gid: number): void;
  export function copyFileSync(source: Path, destination: Path, mode?: number): void;
  export function lchownSync(path: Path, uid: number, gid: number): void;
  export function lstatSync(path: Path): Stats;
  export function lstatSync(path: Path, options: { throwIfNoEntry?: boolean }): Stats | undefined;
  export function mkdirSync(path: Path, options?: MkdirOptions): string;
  export function mkdtempSync(prefix: Path, options?: NameAsText): string;
  export function mkdtempSync(prefix: Path, options: NameAsBytes): Uint8Array;
  export function openSync(path: Path, flags?: Flags, mode?: Mode): number;
  export function readdirSync(
    path: Path, options?: Listing<false, Text> | Encoding | null,
  ): string[];
  export function readdirSync(path: Path, options: Listing<false, Bytes> | "buffer"): Uint8Array[];
  export function readdirSync(path: Path, options: Listing<true, Text>): Dirent[];
  export function readdirSync(path: Path, options: Listing<true, Bytes>): Dirent<Uint8Array>[];
  export function readFileSync(file: Path | number, options?: AsBytes): Uint8Array;
  export function readFileSync(file: Path | number, options: AsText): string;
  export function readlinkSync(path: Path, options?: NameAsText): string;
  export function readlinkSync(path: Path, options: NameAsBytes): Uint8Array;
  export function renameSync(from: Path, to: Path): void;
  export function rmSync(path: Path, options?: { recursive?: boolean; force?: boolean }): void;
  export function rmdirSync(path: Path, options?: { recursive?: boolean }): void;
  export function statSync(path: Path): Stats;
  export function statSync(path: Path, options: { throwIfNoEntry?: boolean }): Stats | undefined;
  export function symlinkSync(target: Path, path: Path, type?: string | null): void;
  export function truncateSync(path: Path, length?: number): void;
  export function unlinkSync(path: Path): void;
  export function writeFileSync(file: Path | number, data: Data, options?: WriteOptions): void;

  export function closeSync(fd: number): void;
  export function fdatasyncSync(fd: number): void;
  export function fstatSync(fd: number): Stats;
  export function fsyncSync(fd: number): void;
  export function ftruncateSync(fd: number, length?: number): void;
  export function readSync(
    fd: number, buffer: ArrayBufferView,
    offset?: number | Range | null, length?: number | null, position?: Position,
  ): number;
  export function writeSync(
    fd: number, buffer: ArrayBufferView,
    offset?: number | Range | null, length?: number | null, position?: Position,
  ): number;
  export function writeSync(
    fd: number, text: string, position?: Position, encoding?: Encoding,
  ): number;
}
