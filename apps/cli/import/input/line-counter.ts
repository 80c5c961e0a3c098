export const LF: number = 0x0a;
export const CR: number = 0x0d;

/** Tracks the line number in a text in which LF, CRLF and CR each end a line. */
export class LineCounter {
  line: number;
  private previous: number = 0;

  constructor(line: number = 1) {
    this.line = line;
  }

  step(byte: number): void {
    if (byte === CR || (byte === LF && this.previous !== CR)) this.line++;
    this.previous = byte;
  }

  pass(bytes: Uint8Array): this {
    for (let at = 0; at < bytes.length; at++) this.step(bytes[at]!);
    return this;
  }
}

/** The offset at which a line starts, or the text's length if it has fewer lines. */
export function offsetOfLine(text: Uint8Array, line: number): number {
  const counter = new LineCounter();
  let at = 0;
  while (at < text.length && counter.line < line) counter.step(text[at++]!);
  return text[at - 1] === CR && text[at] === LF ? at + 1 : at;
}
