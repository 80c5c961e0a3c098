// Preloaded into a server. SIGUSR2 holds its event loop between two turns, until the file that it makes is removed.
const { existsSync, writeFileSync } = require("node:fs");

process.on("SIGUSR2", () => {
  writeFileSync(process.env.HELD_FILE, "");
  const nap = new Int32Array(new SharedArrayBuffer(4));
  while (existsSync(process.env.HELD_FILE)) Atomics.wait(nap, 0, 0, 5);
});
