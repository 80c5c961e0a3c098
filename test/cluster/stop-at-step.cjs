// Preloaded into a gateway. When it logs the step of a move that the file names, it removes the file and stops itself.
const fs = require("node:fs");

const { writeSync } = fs;
const path = process.env.STOP_AT_FILE;

fs.writeSync = (descriptor, text, ...rest) => {
  const written = writeSync(descriptor, text, ...rest);
  const step = typeof text === "string" && /"step":"([^"]+)"/.exec(text)?.[1];
  if (step && fs.existsSync(path) && fs.readFileSync(path, "utf8") === step) {
    fs.writeFileSync(`${path}.pid`, `${process.pid}`);
    fs.rmSync(path);
    process.kill(process.pid, "SIGSTOP");
  }
  return written;
};
