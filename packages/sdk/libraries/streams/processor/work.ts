import type { Book } from "../../../index.ts";
import { retryOutages } from "../../bookkeeping/retry.ts";
import type { Assignment } from "../../membership/assignment.ts";
import type { AssignmentWork } from "../../membership/member.ts";
import { type Partitions, PartitionState, type StateNote } from "../../membership/partition-state.ts";
import { OutputBooks } from "./books.ts";
import { ProcessorRun, type RunSettings, type StepDriver } from "./run.ts";

/** How many partitions recover at once, each with a page in memory. */
const RECOVERIES = 16;

type Plan<Result> = Omit<RunSettings<Result>, "controlBook" | "outputBooks" | "origin">;

/** The partitions in a worker's memory. Between assignments each is as committed, and valid while its term lasts. */
type HeldPartitions = Map<number, { term: number; state: PartitionState }>;

/** A worker's work on each of its assignments: recover the partitions that it lacks, then run steps. */
export function processorWork<Result>(plan: Plan<Result>, drive: StepDriver<Result>): AssignmentWork {
  const { control, stop } = plan;
  const outputBooks = new OutputBooks(control.tenant, stop);
  const held: HeldPartitions = new Map();
  let controlBook: Book | undefined;

  return async (assignment) => {
    const { leaving } = assignment;
    let partitions: Partitions;
    try {
      controlBook ??= await retryOutages(leaving, () => control.book(leaving));
      partitions = await recover(held, controlBook, assignment);
    } catch (error) {
      if (leaving.aborted) return;
      throw error;
    }
    const origin = "tenant" in control.source ? undefined : controlBook.name;
    try {
      await new ProcessorRun({ ...plan, controlBook, outputBooks, origin }, assignment, partitions).drive(drive);
    } catch (error) {
      held.clear();
      throw error;
    }
  };
}

async function recover(held: HeldPartitions, controlBook: Book, assignment: Assignment): Promise<Partitions> {
  const { terms, notes, leaving } = assignment;
  for (const [index, { term }] of held) if (terms.get(index) !== term) held.delete(index);
  const missing = [...terms].filter(([index]) => !held.has(index)).values();
  const recoverSome = async (): Promise<void> => {
    for (const [index, term] of missing) {
      const note = notes.get(index) as StateNote | undefined;
      const state = await retryOutages(leaving, () => PartitionState.recover(controlBook, index, note, leaving));
      held.set(index, { term, state });
    }
  };
  // Even after a failure, every recovery must end before the next assignment looks at what is held.
  const outcomes = await Promise.allSettled(Array.from({ length: RECOVERIES }, recoverSome));
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  return new Map([...terms.keys()].map((index) => [index, held.get(index)!.state]));
}
