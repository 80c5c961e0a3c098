// Stands in for the entry of `weftlog`, in the folder that warm-start.ts makes.
const { existsSync, readFileSync, renameSync, writeFileSync } = require("node:fs");
const { createRequire } = require("node:module");
const { cachedDataVersionTag } = require("node:v8");
const { Script } = require("node:vm");

/** By then a server has compiled most of what it runs. */
const WARM_MS = 3000;
/** Where the header of a code cache has the hash of V8's flags. */
const FLAGS_HASH_AT = 12;

// A cache holds what its process had compiled. So each command has its own, once a run of it has got far enough.
const command = /^[a-z]*/.exec(process.argv[2] ?? "")[0];
const [own, common] = [command, "any"].map((name) => `${__dirname}/${name}-${cachedDataVersionTag()}.cache`);
const found = [own, common].find((path) => existsSync(path));
const filename = `${__dirname}/script.js`;
const script = new Script(readFileSync(filename, "latin1"), { filename, cachedData: found && readFileSync(found) });
const firstHeader = new Script("").createCachedData();

function save(path) {
  if (existsSync(path)) return;
  const bytes = script.createCachedData();
  // A server tunes its garbage collector as it runs. V8 would refuse the cache to a process that has yet to do so.
  firstHeader.copy(bytes, FLAGS_HASH_AT, FLAGS_HASH_AT, FLAGS_HASH_AT + 4);
  // Another process must not read half of it.
  writeFileSync(`${path}.${process.pid}`, bytes);
  renameSync(`${path}.${process.pid}`, path);
}

if (found !== own) {
  setTimeout(save, WARM_MS, own).unref();
  process.on("exit", (code) => save(code === 0 ? own : common));
}
void script.runInThisContext()(createRequire);
