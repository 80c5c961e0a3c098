import { type DataDirectory, type DirectoryKind, openDataDirectory } from "../disk/data-directory.ts";

/** Roles that run in this process. */
export interface Running {
  /** Resolves on a fatal fault, such as a failed sync. The roles do nothing more afterwards. */
  failed: Promise<Error>;
  /** Finishes what is in flight, writes out what a restart can use, and unlocks the directory. */
  close(): Promise<void>;
}

/** Owns a locked data directory and everything that is started on it, which it stops in reverse order. */
export class Lifetime implements Running {
  readonly directory: DataDirectory;
  readonly failed: Promise<Error>;
  fault: Error | undefined;
  private readonly halts: (() => void)[] = [];
  private readonly closers: (() => unknown)[] = [];
  private onFault: (error: Error) => void = () => {};
  private closing: Promise<void> | undefined;

  private constructor(directory: DataDirectory) {
    this.directory = directory;
    this.failed = new Promise((resolve) => (this.onFault = resolve));
    this.onClose(() => directory.unlock());
  }

  /** Locks the directory and runs `start`. If that fails, it closes whatever had been started. */
  static async begin<Extra>(
    data: string,
    kind: DirectoryKind,
    start: (life: Lifetime) => Promise<Extra>,
  ): Promise<Running & Extra> {
    const life = new Lifetime(openDataDirectory(data, kind));
    try {
      const extra = await start(life);
      if (life.fault !== undefined) throw life.fault;
      return { ...extra, failed: life.failed, close: () => life.close() };
    } catch (error) {
      // The error of the start matters more than any error of the clean-up.
      await life.close().catch(() => {});
      throw error;
    }
  }

  get isOver(): boolean {
    return this.fault !== undefined || this.closing !== undefined;
  }

  readonly fail = (error: Error): void => {
    this.fault ??= error;
    for (const halt of this.halts.splice(0)) halt();
    this.onFault(error);
  };

  onClose(close: () => unknown): void {
    this.closers.push(close);
  }

  /** Like `onClose`, but `halt` is also called at once on a fault. */
  onHalt(halt: () => void): void {
    this.halts.push(halt);
    this.onClose(halt);
  }

  keep<Resource extends { close(): Promise<void> }>(resource: Resource): Resource {
    this.onClose(() => resource.close());
    return resource;
  }

  close(): Promise<void> {
    return (this.closing ??= Promise.resolve().then(() => closeAll(this.closers.toReversed())));
  }
}

/** Runs each in turn, also after one has thrown, and then throws the first error. */
export async function closeAll(closers: readonly (() => unknown)[]): Promise<void> {
  const errors: unknown[] = [];
  for (const close of closers) {
    try {
      await close();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw errors[0];
}
