import type { AssignmentWork } from "../../membership/member.ts";
import { type Partitions, type PartitionState, stateOf } from "../../membership/partition-state.ts";
import { OutputBooks } from "./books.ts";
import { ProcessorRun, type RunSettings, type StepDriver } from "./run.ts";

type Plan<Result> = Omit<RunSettings<Result>, "outputBooks" | "origin">;

/** A worker's work on each of its assignments. The driver loads a partition's state when it first needs it. */
export function processorWork<Result>(plan: Plan<Result>, drive: StepDriver<Result>): AssignmentWork {
  const { control, stop } = plan;
  const outputBooks = new OutputBooks(control.tenant, stop);
  /** The partitions in memory. Between assignments each is as committed, and valid while its term lasts. */
  const held = new Map<number, { term: number; state: PartitionState }>();

  return async (assignment) => {
    const { terms, log } = assignment;
    for (const [index, { term }] of held) if (terms.get(index) !== term) held.delete(index);
    for (const [index, term] of terms)
      if (!held.has(index)) held.set(index, { term, state: stateOf(assignment, index) });
    const partitions: Partitions = new Map(Array.from(terms.keys(), (index) => [index, held.get(index)!.state]));
    assignment.stateBytes = () => [...partitions.values()].reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
    const origin = "tenant" in control.source ? undefined : log.book.name;
    try {
      await new ProcessorRun({ ...plan, outputBooks, origin }, assignment, partitions).drive(drive);
    } catch (error) {
      held.clear();
      throw error;
    }
  };
}
