/**
 * Throws if something that the code relies on is not so. That is a bug of ours and never bad input: a role that throws
 * stops its process, which is safer than going on from a wrong state. `what` says what should have held.
 */
export function invariant(holds: unknown, what: string): asserts holds {
  if (!holds) throw new Error(`broken invariant: ${what}`);
}
