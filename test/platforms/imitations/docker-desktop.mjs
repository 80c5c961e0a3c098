// A shared folder counts its blocks in 4 KiB, and gives 1 MiB as `bsize`.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const { statfsSync } = fs;
fs.statfsSync = (path) => Object.assign(statfsSync(path), { bsize: 2 ** 20 });
syncBuiltinESMExports();
