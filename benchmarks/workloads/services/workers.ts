import { until } from "../../../testbed/until.ts";
import { expectEqual } from "../../harness/contest.ts";
import { startWorker, type WorkerProcess } from "../../harness/worker-process.ts";
import type { Answer, Ledger, Order, Task } from "./orders.ts";

export const WORKERS: number = 3;
/** It only ends a hang. */
export const PATIENCE_MS: number = 30 * 60_000;

/** The worker processes of one system, which all get the same orders. */
export class Workers {
  private readonly module: string;
  private readonly args: string[];
  private processes: WorkerProcess<Order, Answer>[] = [];

  constructor(module: string, args: string[]) {
    this.module = module;
    this.args = args;
  }

  get pids(): number[] {
    return this.processes.map(({ pid }) => pid);
  }

  async launch(): Promise<this> {
    this.processes = Array.from({ length: WORKERS }, () => startWorker<Order, Answer>(this.module, this.args));
    await Promise.all(this.processes.map((worker) => worker.next()));
    return this;
  }

  async kill(): Promise<void> {
    await Promise.all(this.processes.map((worker) => worker.stop("SIGKILL")));
  }

  async start(...tasks: Task[]): Promise<void> {
    await this.ask({ type: "start", tasks });
  }

  async stop(): Promise<void> {
    await this.ask({ type: "stop" });
  }

  status(): Promise<Answer[]> {
    return this.ask({ type: "status" });
  }

  /** Waits until the workers' ledgers have so many entries between them, for each task. */
  async untilHandled(count: number): Promise<void> {
    const isDone = (answers: Answer[]): boolean =>
      answers[0]!.counts.every((_, task) => sum(answers.map(({ counts }) => counts[task]!)) >= count);
    await until(`${count} to be handled`, async () => isDone(await this.status()), PATIENCE_MS, 20);
  }

  /** Takes the ledgers: for each task, one of each worker. */
  async collect(): Promise<Ledger[][]> {
    const answers = await this.ask({ type: "collect" });
    return answers[0]!.counts.map((_, task) => answers.map(({ ledgers }) => ledgers![task]!));
  }

  private ask(order: Order): Promise<Answer[]> {
    return Promise.all(this.processes.map((worker) => (worker.send(order), worker.next())));
  }
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The time at which each number was handled. Throws if one was handled twice. */
export function timesOf(ledgers: Ledger[]): Map<number, number> {
  const times = new Map<number, number>();
  for (const { indexes, timesMs } of ledgers)
    for (const [at, index] of indexes.entries()) times.set(index, timesMs[at]!);
  expectEqual("the number of repeats", sum(ledgers.map(({ indexes }) => indexes.length)) - times.size, 0);
  return times;
}

/** When the last was handled. Throws unless the ledgers have exactly the numbers from 0 to below `count`, once each. */
export function endOf(ledgers: Ledger[], count: number): number {
  const times = timesOf(ledgers);
  expectEqual("the number handled", times.size, count);
  let endMs = 0;
  for (let index = 0; index < count; index++) {
    const timeMs = times.get(index);
    if (timeMs === undefined) throw new Error(`number ${index} was never handled`);
    endMs = Math.max(endMs, timeMs);
  }
  return endMs;
}
