/*
 * Preloaded into every Node process of a test run. Most live for seconds, and spent a fifth of their CPU time compiling
 * optimized code that they hardly ran. This makes V8 wait longer before it optimizes a function, and inline less.
 * Later versions of V8 lack the first flag, and have a cheaper tier for such code.
 */
if (process.versions.v8.startsWith("11.")) {
  require("node:v8").setFlagsFromString("--interrupt-budget=1000000 --max-inlined-bytecode-size-cumulative=200");
}
