import { useRef, useState } from "preact/hooks";

export interface Submission {
  isBusy: boolean;
  /** What the last attempt threw, if anything. */
  error: unknown;
  /** Runs `work`, unless earlier work is still under way. */
  start: (work: () => Promise<void>) => void;
}

export function useSubmission(): Submission {
  const [{ isBusy, error }, setState] = useState<{ isBusy: boolean; error?: unknown }>({ isBusy: false });
  // State changes only at the next render, and two events can come before that.
  const isRunning = useRef(false);

  async function run(work: () => Promise<void>): Promise<void> {
    isRunning.current = true;
    setState({ isBusy: true });
    try {
      await work();
      setState({ isBusy: false });
    } catch (thrown) {
      setState({ isBusy: false, error: thrown });
    }
    isRunning.current = false;
  }

  return { isBusy, error, start: (work) => void (isRunning.current || run(work)) };
}

/** A quick server answers between the two clicks of a double click, so being busy does not stop the second. */
export function isRepeatedClick(event: MouseEvent): boolean {
  return event.detail > 1;
}
