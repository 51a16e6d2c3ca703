// `Dirent` and `Stats`, the metadata of a directory entry.

import { constants } from "./constants.js";

const { S_IFMT, S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFBLK, S_IFCHR } = constants;

class FileTypePredicates {
  #type;

  constructor(mode) {
    this.#type = mode & S_IFMT;
  }

  isFile() { return this.#type === S_IFREG; }
  isDirectory() { return this.#type === S_IFDIR; }
  isSymbolicLink() { return this.#type === S_IFLNK; }
  isFIFO() { return this.#type === S_IFIFO; }
  isSocket() { return this.#type === S_IFSOCK; }
  isBlockDevice() { return this.#type === S_IFBLK; }
  isCharacterDevice() { return this.#type === S_IFCHR; }
}

export class Dirent extends FileTypePredicates {
  constructor(name, parentPath, mode) {
    super(mode);
    this.name = name;
    this.parentPath = parentPath;
  }
}

export class Stats extends FileTypePredicates {
  constructor(fields) {
    super(fields[1]);
    this.dev = fields[0];
    this.mode = fields[1];
    this.nlink = fields[2];
    this.uid = fields[3];
    this.gid = fields[4];
    this.rdev = fields[5];
    this.blksize = fields[6];
    this.ino = fields[7];
    this.size = fields[8];
    this.blocks = fields[9];
    this.atimeMs = fields[10];
    this.mtimeMs = fields[11];
    this.ctimeMs = fields[12];
    this.birthtimeMs = fields[13];
  }

  get atime() { return new Date(Math.round(this.atimeMs)); }
  get mtime() { return new Date(Math.round(this.mtimeMs)); }
  get ctime() { return new Date(Math.round(this.ctimeMs)); }
  get birthtime() { return new Date(Math.round(this.birthtimeMs)); }

  isDir() { return this.isDirectory(); }
  isSymlink() { return this.isSymbolicLink(); }
}
