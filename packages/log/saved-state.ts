import type { Disk, Host } from "./ports.ts";
import { LogState } from "./state.ts";

const SAVE_EVERY_ENTRIES = 10_000;
const SAVE_EVERY_MS = 30_000;

/** A role's `LogState`, saved to its disk periodically so that a restart replays only the end of the metalog. */
export class SavedState {
  readonly state: LogState;
  /** A restart will begin at this position or later. */
  durablePosition: number;
  private readonly host: Host;
  private readonly disk: Disk;
  private readonly note: string;
  private savedPosition: number;
  private savedMs: number;

  constructor(host: Host, disk: Disk, note: string) {
    const bytes = disk.getNote(note);
    this.state = bytes === undefined ? new LogState() : LogState.decode(bytes);
    this.host = host;
    this.disk = disk;
    this.note = note;
    this.savedPosition = this.durablePosition = this.state.position;
    this.savedMs = host.monotonicMs();
  }

  /** The first save is due at once, because the saved state is what ties the directory to its cluster. */
  get isDue(): boolean {
    const unsaved = this.state.position - this.savedPosition;
    if (unsaved === 0) return false;
    const isOld = this.host.monotonicMs() - this.savedMs >= SAVE_EVERY_MS;
    return this.savedPosition === 0 || unsaved >= SAVE_EVERY_ENTRIES || isOld;
  }

  save(): void {
    const { position } = this.state;
    this.disk.putNote(this.note, this.state.encode());
    this.disk.whenDurable(() => (this.durablePosition = position));
    this.savedPosition = position;
    this.savedMs = this.host.monotonicMs();
  }
}
