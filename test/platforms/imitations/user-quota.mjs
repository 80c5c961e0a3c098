// Under a user's quota, writes fail while the file system has room.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const { statfsSync } = fs;
fs.statfsSync = (path) => Object.assign(statfsSync(path), { bavail: 2 ** 28 });
syncBuiltinESMExports();
