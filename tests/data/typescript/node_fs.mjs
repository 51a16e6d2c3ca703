// Node's `fs`, with the export names of `agentc:fs`.

import fs from "node:fs";

await using handle = await fs.promises.open(import.meta.filename);

export default { ...fs, ...fs.promises, FileHandle: handle.constructor };
