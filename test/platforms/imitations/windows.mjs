// Windows renames and removes no open file, syncs no directory, runs batch files only in a shell, and has few signals.
import childProcess, { ChildProcess } from "node:child_process";
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { isAbsolute, resolve } from "node:path";
// These pick their native builds by the platform, so they load before it changes.
import "fs-native-extensions";
import "lmdb";

function refuse(code, what) {
  // Also printed, since the caller may swallow the error.
  console.error(`Windows refuses ${what}`);
  throw Object.assign(new Error(`${code}: ${what}`), { code });
}

function before(owner, name, check) {
  const real = owner[name];
  owner[name] = function (...args) {
    check(...args);
    return real.apply(this, args);
  };
}

function targetOf(descriptor) {
  try {
    return fs.readlinkSync(`/proc/self/fd/${descriptor}`);
  } catch {
    return undefined;
  }
}

function refuseOpen(...args) {
  const open = fs.readdirSync("/proc/self/fd").map(targetOf);
  for (const path of args.filter((arg) => typeof arg === "string").map((arg) => resolve(arg))) {
    if (open.some((each) => each === path || each?.startsWith(`${path}/`))) refuse("EBUSY", `to move ${path}`);
  }
}

for (const name of ["rename", "rm", "unlink"]) {
  before(fs, `${name}Sync`, refuseOpen);
  before(fs.promises, name, refuseOpen);
}
before(fs, "fsyncSync", (descriptor) => fs.fstatSync(descriptor).isDirectory() && refuse("EPERM", "to sync a folder"));
before(childProcess, "spawnSync", (command, ...rest) => {
  if (!isAbsolute(command) && !rest.at(-1)?.shell) refuse("ENOENT", `to run ${command} without a shell`);
});
before(ChildProcess.prototype, "kill", (signal = "SIGTERM") => {
  if (!["SIGTERM", "SIGKILL", "SIGINT"].includes(signal)) refuse("ERR_UNKNOWN_SIGNAL", signal);
});
syncBuiltinESMExports();
process.env.comspec = "/bin/sh";
Object.defineProperty(process, "platform", { value: "win32" });
