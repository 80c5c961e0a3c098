// Loaded into a server that runs with --expose-gc. On SIGUSR2 it prints what memory is in use, in MiB.
let reports = 0;
process.on("SIGUSR2", async () => {
  await globalThis.gc({ type: "major", execution: "async" });
  // Buffers are freed a moment after the collection that finds them dead.
  await globalThis.gc({ type: "major", execution: "async" });
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  console.error(`memory report ${++reports}: ${Math.round((heapUsed + arrayBuffers) / 2 ** 20)} MiB`);
});
