import { destination, type Logger, pino } from "pino";

/** Writes JSON Lines synchronously, so that the last lines before a crash are not lost. */
export function stderrLogger(level: string): Logger {
  return pino({ level }, destination({ dest: 2, sync: true }));
}
