import { abortable } from "../../primitives/abort.ts";

/** A condition variable: tasks wait with `until`, and whoever changes the state calls `notify`. */
export class ChangeNotifier {
  private readonly watchers: Set<() => void> = new Set();

  notify(): void {
    if (this.watchers.size > 0) for (const watcher of this.watchers) watcher();
  }

  until(isMet: () => boolean, signal?: AbortSignal): Promise<void> {
    return abortable(signal, (resolve) => {
      const watcher = (): void => {
        if (!isMet()) return;
        this.watchers.delete(watcher);
        resolve();
      };
      this.watchers.add(watcher);
      watcher();
      return () => this.watchers.delete(watcher);
    });
  }
}
