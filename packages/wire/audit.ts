/** The audit trail: who changed what, and when. */

export const AUDIT_ACTIONS = [
  "tenant.create",
  "tenant.update",
  "tenant.delete",
  "tenant.export",
  "tenant.import",
  "tenant.move",
  "tenant.freeze",
  "tenant.unfreeze",
  "tenant.erase",
  "tenant.clearAux",
  "token.create",
  "token.delete",
  "token.resume",
  "book.create",
  "book.update",
  "book.delete",
  "book.trim",
  "book.erase",
  "group.rewind",
  "defaults.update",
  "shard.add",
  "shard.finalize",
  "log.add",
  "server.drain",
  "server.remove",
  "cluster.reclaim",
  "cluster.confirmClock",
  "cluster.clearAux",
  "backup.create",
] as const;
export type AuditAction = (typeof AUDIT_ACTIONS)[number];

/** Who acted: a stored token's id, `jwt:SUBJECT`, `admin` for the first admin token, or `gateway`. */
export interface Actor {
  id: string;
  /** The token's name or the JWT's subject. If it has none, its id. */
  name: string;
}

/** What a gateway says of a change. The index adds the time and the tenant, and only if the change is made. */
export interface AuditNote {
  action: AuditAction;
  actor: Actor;
  /** The name of the tenant, book, shard, server or log, or the id of the token. */
  target: string;
  /** The settings that were given. They never include a secret, a tag or a book's metadata. */
  details?: Record<string, unknown> | undefined;
}

export interface AuditEvent extends AuditNote {
  /** RFC 3339, by the log's clock. */
  time: string;
  tenant?: string;
}

export interface AuditQuery {
  /** RFC 3339. Events of this time count. */
  since?: string;
  /** The `next` of the page before. */
  after?: string;
  limit?: number;
}

/** The newest event comes first. */
export interface AuditPage {
  events: AuditEvent[];
  next?: string;
}
