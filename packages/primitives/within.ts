/** What `work` gives, or `late` if it takes longer than that. The work itself goes on. */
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
