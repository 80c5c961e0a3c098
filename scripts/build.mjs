import { build, install } from "./steps.mjs";

const installed = !process.argv.includes("--install") || install();
process.exitCode = installed && build() ? 0 : 1;
