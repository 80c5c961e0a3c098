import { destination, type Logger, pino } from "pino";

/** Writes JSON Lines at once, so that a process's last words are not lost. */
export function stderrLogger(level: string): Logger {
  return pino({ level }, destination({ dest: 2, sync: true }));
}
