import type { AssignmentWork } from "../../membership/member.ts";
import { type Partitions, PartitionState } from "../../membership/partition-state.ts";
import { SMALL_STATE_BYTES, StateBooks, type StateNote } from "../../membership/state-books.ts";
import { OutputBooks } from "./books.ts";
import { ProcessorRun, type RunSettings, type StepDriver } from "./run.ts";

type Plan<Result> = Omit<RunSettings<Result>, "outputBooks" | "stateBooks" | "origin">;

/** A worker's work on each of its assignments. The driver loads a partition's state when it first needs it. */
export function processorWork<Result>(plan: Plan<Result>, drive: StepDriver<Result>): AssignmentWork {
  const { control, stop } = plan;
  const outputBooks = new OutputBooks(control.tenant, stop);
  /** The partitions in memory. Between assignments each is as committed, and valid while its term lasts. */
  const held = new Map<number, { term: number; state: PartitionState }>();
  let stateBooks: StateBooks | undefined;

  return async (assignment) => {
    const { terms, notes, basis, log, visit } = assignment;
    const books = (stateBooks ??= new StateBooks(log.book, visit && Math.min(SMALL_STATE_BYTES, plan.snapshotBytes)));
    const stateOf = (index: number): PartitionState =>
      new PartitionState(books, index, notes.get(index) as StateNote | undefined, basis);
    for (const [index, { term }] of held) if (terms.get(index) !== term) held.delete(index);
    for (const [index, term] of terms) if (!held.has(index)) held.set(index, { term, state: stateOf(index) });
    const partitions: Partitions = new Map(Array.from(terms.keys(), (index) => [index, held.get(index)!.state]));
    assignment.stateBytes = () => [...partitions.values()].reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
    const origin = "tenant" in control.source ? undefined : log.book.name;
    try {
      await new ProcessorRun({ outputBooks, stateBooks: books, origin, ...plan }, assignment, partitions).drive(drive);
    } catch (error) {
      held.clear();
      throw error;
    }
  };
}
