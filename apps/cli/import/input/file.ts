import { open } from "node:fs/promises";
import { describeError, CommandFailure } from "../../terminal/failure.ts";

/** The bytes of a file or of stdin. */
export class InputFile implements AsyncIterable<Buffer> {
  readonly name: string;
  private readonly stream: AsyncIterable<Buffer>;
  private readonly totalBytes: number;
  private readBytes: number = 0;

  private constructor(name: string, stream: AsyncIterable<Buffer>, totalBytes: number) {
    this.name = name;
    this.stream = stream;
    this.totalBytes = totalBytes;
  }

  static async open(path: string): Promise<InputFile> {
    if (path === "-") return new InputFile("stdin", process.stdin, 0);
    const file = await open(path).catch((error: NodeJS.ErrnoException) => {
      throw new CommandFailure(
        `cannot read ${path}: ${error.code === "ENOENT" ? "there is no such file" : describeError(error)}.`,
      );
    });
    const stats = await file.stat();
    if (!stats.isDirectory()) return new InputFile(path, file.createReadStream(), stats.isFile() ? stats.size : 0);
    await file.close();
    throw new CommandFailure(`cannot read ${path}: it is a directory.`);
  }

  /** From 0 to 1, or `undefined` if the size is unknown. */
  get fractionRead(): number | undefined {
    return this.totalBytes > 0 ? this.readBytes / this.totalBytes : undefined;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer> {
    for await (const chunk of this.stream) {
      this.readBytes += chunk.length;
      yield chunk;
    }
  }
}
