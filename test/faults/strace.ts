import { Child } from "../../testbed/child.ts";
import { programPath } from "../../testbed/programs.ts";

/** Tampers with the named system calls of a running process. Where Yama restricts ptrace, this needs root. */
export async function inject(pid, calls, fault) {
  const args = ["-f", "-p", `${pid}`, "-e", `trace=${calls}`, "-e", `inject=${calls}:${fault}`];
  const strace = new Child(programPath("strace"), args);
  await strace.printed(/attached/);
  return {
    entered: () => strace.printed(new RegExp(`(${calls.replaceAll(",", "|")})\\(`)),
    /** Also lets a delayed call go on. */
    async detach() {
      strace.process.kill("SIGTERM");
      await strace.exited;
    },
  };
}

/**
 * The finished calls in the output of `strace -f -y`. `began` and `ended` are line numbers, which differ where another
 * thread's call came between. `fd` and `path` are those of the first argument.
 */
export function parseTrace(text) {
  const calls = [];
  const unfinished = new Map();
  for (const [number, line] of text.split("\n").entries()) {
    const [, thread, rest] = /^(\d+) +(.*)$/.exec(line) ?? [];
    if (rest === undefined) continue;
    if (rest.endsWith(" <unfinished ...>")) {
      unfinished.set(thread, { began: number, start: rest.slice(0, -" <unfinished ...>".length) });
      continue;
    }
    const resumed = /^<\.\.\. \w+ resumed>/.exec(rest);
    const { began, start } = resumed ? unfinished.get(thread) : { began: number, start: "" };
    const [, name, args, result] = /^(\w+)\((.*)\) += (.*)$/.exec(start + rest.slice(resumed?.[0].length)) ?? [];
    if (name === undefined) continue;
    const [, fd, path] = /^(\d+)<(.*?)>/.exec(args) ?? [];
    calls.push({ name, args, result, succeeded: /^\d/.test(result), fd, path, began, ended: number });
  }
  return calls;
}
