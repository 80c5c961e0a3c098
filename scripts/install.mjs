import { install } from "./steps.mjs";

process.exitCode = install() ? 0 : 1;
