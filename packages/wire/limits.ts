const KIB = 1024;
const MIB = 1024 * KIB;

export const MAX_DATA_BYTES: number = MIB;
/** Encoded. A frame of several appends has the same limits as one append. */
export const MAX_APPEND_BYTES: number = 8 * MIB;
export const MAX_APPEND_RECORDS: number = 10_000;
export const MAX_TAGS: number = 64;
/** Over all records of an append. The index applies a frame in one step, and this limit keeps that step short. */
export const MAX_APPEND_TAGS: number = 50_000;
export const MAX_CONDITIONS: number = 1024;
/** Over all the appends of a frame, for the same reason. */
export const MAX_FRAME_CONDITIONS: number = 2 * MAX_CONDITIONS;
export const MAX_JSON_DEPTH: number = 128;
/** In the JSON of one call or read on the socket. The largest that is valid names 65,536 partitions. */
export const MAX_PARSED_ITEMS: number = 100_000;
export const MAX_NAME_BYTES: number = 255;
/** For the name of a library's hidden book: the name of the user's book, then a suffix that starts with `/$`. */
export const MAX_HIDDEN_NAME_BYTES: number = KIB;
/** All names and values of one record's headers, encoded. */
export const MAX_HEADERS_BYTES: number = 64 * KIB;
export const MAX_METADATA_BYTES: number = 16 * KIB;
export const MAX_AUX_BYTES: number = MIB;

export const DEFAULT_PAGE_RECORDS: number = 1000;
export const MAX_PAGE_RECORDS: number = 10_000;
/** A page ends with the record that takes it past this size. */
export const MAX_PAGE_BYTES: number = 4 * MIB;
export const DEFAULT_COUNTED_RECORDS: number = 1_000_000;
export const MAX_COUNTED_RECORDS: number = 10_000_000;
export const DEFAULT_LIST_ITEMS: number = 1000;
export const MAX_LIST_ITEMS: number = 10_000;
/** A list ends with the item that takes it past this size, in which a book's settings count 16 times. */
export const MAX_LIST_BYTES: number = 4 * MIB;
/** For the feed of changes: the streams that one call may watch, and the tenants that one page lists. */
export const MAX_CHANGE_STREAMS: number = 16;
export const MAX_CHANGED_TENANTS: number = 20_000;
export const MAX_FOUND_TENANTS: number = 1000;
export const MAX_WAIT_MS: number = 300_000;
export const MAX_PARTITIONS: number = 65_536;
/** Of a group or a processor, and so of a count by partition. */
export const MAX_GROUP_PARTITIONS: number = 1024;
export const MAX_COPIES: number = 9;
/** The quota `tokens` where none is set. */
export const DEFAULT_TOKENS: number = 100_000;
/** For a token's `books`, and for its `tags`. The limit in bytes is for the two lists together. */
export const MAX_GRANTED_NAMES: number = 100;
export const MAX_GRANTED_BYTES: number = 4 * KIB;
/** The index lists a token under this many of those that it descends from, which include all that still exist. */
export const MAX_TOKEN_ANCESTORS: number = 16;
export const MAX_JWT_BYTES: number = 12 * KIB;
/** Service tokens and named admin tokens together. One command copies them all to a log. */
export const MAX_SERVICE_TOKENS: number = 1000;

/** The index keeps this many verdicts for each producer, so a producer's unanswered frames must span no more. */
export const PRODUCER_WINDOW: number = 32;
/** Log time after which an idle producer, or an idempotency key, is forgotten. */
export const PRODUCER_IDLE_MS: number = 24 * 3600 * 1000;
export const MAX_ERASED_SEQS: number = 1000;
