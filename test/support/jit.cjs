/*
 * Preloaded into every Node process of a test run. Most live for seconds, and spent a fifth of their CPU time compiling
 * optimized code that they hardly ran. This makes V8 wait longer before it optimizes a function, and inline less.
 * Later versions of V8 lack the first flag, and have a cheaper tier for such code.
 */
if (process.versions.v8.startsWith("11.")) {
  // Once a flag has changed, V8 refuses the code cache that Node has for its own modules.
  for (const name of ["child_process", "crypto", "fs/promises", "http", "perf_hooks"]) require(`node:${name}`);
  const { setFlagsFromString } = require("node:v8");
  setFlagsFromString("--interrupt-budget=1000000 --max-inlined-bytecode-size-cumulative=200");
  // Most of what a start allocates survives, and would be copied at each doubling of the young generation.
  setFlagsFromString("--semi-space-growth-factor=16");
}
