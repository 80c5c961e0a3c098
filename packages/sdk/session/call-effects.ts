import type { CallName, Params } from "../../wire/calls.ts";

/**
 * What a second try does if the first one happened: nothing at all, nothing more, or something else. The last kind is
 * never repeated after a lost answer.
 */
export type Effect = "none" | "idempotent" | "once";

/** A new call does not compile until it is listed here. */
const EFFECTS: { [Name in CallName]: Effect | ((params: Params<Name>) => Effect) } = {
  "tenant.create": "idempotent",
  "tenant.get": "none",
  "tenant.update": "idempotent",
  "tenant.delete": "once",
  "tenant.list": "none",
  "tenant.usage": "none",
  "tenant.access": "none",
  "tenant.count": "none",
  "tenant.clearAux": "idempotent",
  "book.create": "idempotent",
  "book.get": "none",
  "book.update": "idempotent",
  "book.delete": "once",
  "book.list": "none",
  "book.tail": "none",
  "book.trim": "idempotent",
  "book.setAux": "idempotent",
  "book.placements": "none",
  "export.books": "none",
  "export.tagFloors": "none",
  "import.begin": "idempotent",
  "import.records": "idempotent",
  "import.floor": "idempotent",
  "import.end": "idempotent",
  "token.create": "once",
  "token.get": "none",
  "token.delete": "once",
  "token.list": "none",
  "activity.get": "none",
  "cluster.interference": "none",
  "defaults.get": "none",
  "defaults.update": "idempotent",
  "cluster.status": "none",
  "cluster.reclaim": "idempotent",
  "cluster.confirmClock": "idempotent",
  "cluster.clearAux": "idempotent",
  "backup.state": "none",
  "backup.entries": "none",
  "backup.batches": "none",
  "shard.list": "none",
  "shard.add": ({ shard }) => (shard === undefined ? "once" : "idempotent"),
  "shard.finalize": "idempotent",
  "server.drain": "idempotent",
  "server.remove": "once",
  "log.list": "none",
  "log.add": "idempotent",
};

export function effectOf<Name extends CallName>(name: Name, params: Params<Name>): Effect {
  const effect: Effect | ((params: Params<Name>) => Effect) = EFFECTS[name];
  return typeof effect === "function" ? effect(params) : effect;
}
