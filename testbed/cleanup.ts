/** A stack of things to undo. Vitest unwinds it after each test and file (see `setup.ts`), a benchmark after each run. */
const pending: (() => unknown)[] = [];

export function defer(undo: () => unknown): void {
  pending.push(undo);
}

export function cleanupMark(): number {
  return pending.length;
}

/** Undoes, newest first, all that was deferred since `mark`. One failure does not keep the rest from running. */
export async function cleanUp(mark: number = 0): Promise<void> {
  const errors: unknown[] = [];
  for (const undo of pending.splice(mark).reverse()) {
    try {
      await undo();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw new AggregateError(errors, "cleaning up failed");
}
