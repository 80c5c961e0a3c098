import { note } from "../terminal/output.ts";
import { counted } from "../terminal/printable.ts";

const REDRAW_MS = 100;
const WIDTH = 30;
const CLEAR_LINE = "\r\x1b[K";

interface Progress {
  rows: number;
  /** From 0 to 1. Unknown for a pipe. */
  fractionRead: number | undefined;
}

/** Draws on stderr, and only if that is a terminal. */
export class ProgressBar {
  private readonly timer: NodeJS.Timeout | undefined;

  constructor(progress: () => Progress) {
    if (!process.stderr.isTTY || process.env.TERM === "dumb") return;
    draw(progress());
    this.timer = setInterval(() => draw(progress()), REDRAW_MS).unref();
  }

  note(text: string): void {
    if (this.timer) process.stderr.write(CLEAR_LINE);
    note(text);
  }

  close(): void {
    if (this.timer) process.stderr.write(CLEAR_LINE);
    clearInterval(this.timer);
  }
}

function draw({ rows, fractionRead: share }: Progress): void {
  const filled = "#".repeat(Math.round(Math.min(share ?? 0, 1) * WIDTH)).padEnd(WIDTH, ".");
  const bar = share === undefined ? "" : `[${filled}] ${Math.floor(Math.min(share, 1) * 100)}%  `;
  process.stderr.write(CLEAR_LINE + `${bar}${counted(rows, "row")}`.slice(0, (process.stderr.columns || 80) - 1));
}
