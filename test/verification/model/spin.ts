import { cpSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../../../testbed/checkout.ts";
import { run, succeed } from "../../../testbed/child.ts";
import { programPath } from "../../../testbed/programs.ts";
import { scratchDir } from "../../../testbed/scratch.ts";
import type { Search } from "./searches.ts";

export const SPEC: string = join(ROOT, "spec");

export interface SpinOptions {
  /** The folder of the model. */
  spec?: string;
  maxDepth?: number;
  maxMegabytes?: number;
  /** Compiles a slower verifier, sooner. For searches that will end early. */
  isBrief?: boolean;
}

export interface Verdict {
  states: number;
  seconds: number;
  /** The names of the `sometimes` claims that held. */
  reached: string[];
  /** Empty only if the search was whole, broke no `always` and met every `sometimes`. */
  problems: string[];
  /** The steps that lead to a violation. */
  trace: string[];
}

/** Searches every state of one part of the model, at one size. */
export async function verify(search: Search, options: SpinOptions = {}): Promise<Verdict> {
  const cwd = await buildVerifier(search, options);
  const pan = join(cwd, "pan");
  // -E: the sizes bound every run, so a state with no next step is no fault.
  const { code, signal, stdout } = await run(pan, ["-E", "-n", "-w22", `-m${options.maxDepth ?? 100_000}`], { cwd });
  const reached = captures(stdout, /^reached: (.+)$/gm);
  const claimed = new Set(captures(readFileSync(join(cwd, "pan.m"), "utf8"), /"reached: " "([^"]+)"/g));
  const missed = [...claimed].filter((name) => !reached.includes(name)).map((name) => `never reached: ${name}`);
  const failure = failureIn(stdout) ?? (code === 0 ? undefined : `the verifier ended with ${code ?? signal}`);
  const hasTrail = existsSync(join(cwd, `${search.part}.pml.trail`));
  const replay = hasTrail ? (await run(pan, ["-S"], { cwd })).stdout : "";
  return {
    states: Number(/(\S+) states, stored/.exec(stdout)?.[1] ?? 0),
    seconds: Number(/elapsed time (\S+) seconds/.exec(stdout)?.[1] ?? 0),
    reached,
    problems: failure === undefined ? missed : [failure],
    trace: captures(replay, /^((?:orderer|gateway|server) .+)$/gm),
  };
}

async function buildVerifier({ part, policy, sizes }: Search, options: SpinOptions): Promise<string> {
  const { spec = SPEC, maxMegabytes = 4096, isBrief = false } = options;
  const [spin, cc, cwd] = [programPath("spin"), programPath("cc"), scratchDir()];
  cpSync(spec, cwd, { recursive: true });
  const defines = Object.entries({ POLICY: policy.toUpperCase(), ...sizes }).map(
    ([name, value]) => `-D${name}=${value}`,
  );
  await succeed(spin, [`-P${cc} -E -x c`, ...defines, "-a", `${part}.pml`], { cwd });
  // Whole states are stored, with no lossy hashing. Every step touches shared state, so reduction would gain nothing.
  const flags = [isBrief ? "-O0" : "-O1", "-w", "-DSAFETY", "-DNOREDUCE", "-DNOFAIR", `-DMEMLIM=${maxMegabytes}`];
  await succeed(cc, [...flags, "-o", "pan", "pan.c"], { cwd });
  return cwd;
}

/** The verifier exits with 0 whatever it finds, and counts no error for a search that a limit cut short. */
function failureIn(output: string): string | undefined {
  const violated = /^violated: .+$/m.exec(output)?.[0] ?? /^pan:1: .+$/m.exec(output)?.[0];
  if (violated !== undefined) return violated;
  if (output.includes("max search depth too small")) return "the depth limit cut the search short";
  if (/MEMLIM bound|out of memory/.test(output)) return "the memory limit cut the search short";
  const isWhole = /Full statespace search/.test(output) && !output.includes("Search not completed");
  return isWhole && /errors: 0$/m.test(output) ? undefined : `the search did not finish:\n${output}`;
}

function captures(text: string, pattern: RegExp): string[] {
  return [...text.matchAll(pattern)].map((match) => match[1]!);
}
