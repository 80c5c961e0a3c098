import { useMemo, useRef } from "preact/hooks";
import { useSession } from "./session.ts";

export type Sample<Figures> = Figures & { time: string };

/** Remembers the figures of each new `value` for `spanMs`, for charts of what the server keeps no history of. */
export function useSamples<Value, Figures extends object>(
  value: Value | undefined,
  figuresOf: (value: Value, nowMs: number) => Figures,
  spanMs: number,
): Sample<Figures>[] {
  const { api } = useSession();
  const samples = useRef<Sample<Figures>[]>([]);
  return useMemo(() => {
    if (value === undefined) return samples.current;
    const nowMs = api.now();
    const kept = samples.current.filter(({ time }) => nowMs - Date.parse(time) <= spanMs);
    return (samples.current = [...kept, { ...figuresOf(value, nowMs), time: new Date(nowMs).toISOString() }]);
  }, [value]);
}
