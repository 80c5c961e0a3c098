/** The result of `work`, or `late` if that takes longer than `timeoutMs`. The work itself is not stopped. */
export function within<Result, Late = undefined>(
  timeoutMs: number,
  work: Promise<Result>,
  late?: Late,
): Promise<Result | Late> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(late as Late), timeoutMs);
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
