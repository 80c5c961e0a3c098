/**
 * All that the libraries take from the SDK and the protocol beyond the public entry, `index.ts`. A library imports only
 * those two files and `packages/primitives`. The package does not export this one, so it may change in any release.
 */

// Errors and argument checks, so that a library refuses bad input by the SDK's rules and in its words.
export { hasCode, invalid, tooLarge } from "../wire/errors.ts";
export { checkName, checkText } from "../wire/names.ts";
export { checkFields, checkInteger } from "./internal/checks.ts";
export { MAX_TIMER_MS } from "./internal/clock.ts";
export { stringify } from "./internal/stringify.ts";
export { signalOf } from "./model/options.ts";

// The protocol's limits, within which a library sizes its appends and reads, and the mark in a hidden book's name.
export { MAX_CONDITIONS, MAX_COUNTED_RECORDS, MAX_DATA_BYTES } from "../wire/limits.ts";
export { APP_SUFFIX, HIDDEN_MARK, QUEUE_SUFFIX, REWIND_TAG, STORE_SUFFIX } from "../wire/names.ts";
export { MAX_FOUND_TENANTS, MAX_GROUP_PARTITIONS, MAX_JSON_DEPTH, MAX_TAGS } from "../wire/limits.ts";

// Encodings: to pack snapshots, to name a timer briefly, and to check a processor's output as the server will.
export { ByteReader, ByteWriter, textOf, utf8 } from "../wire/bytes.ts";
export { hashText } from "../wire/partition.ts";
export { type RecordLabels, RecordView, writeRecord } from "../wire/record.ts";
export { base64Of, bytesOfBase64, copyData } from "./model/data.ts";

// A library's handler may return a value, a promise or an Observable, as the SDK's own handlers may.
export { isPromiseLike, lastOf, resultOf } from "./internal/eventually.ts";

// Waiting for a condition, and Observables that stop when a signal aborts.
export { ChangeNotifier } from "./internal/change-notifier.ts";
export { abortableObservable } from "./internal/observable.ts";

// Groups and processors apply a book's schema themselves, so that a bad record fails alone and not with its page.
export { refusedRecord, validate, type Validation, withOutput } from "./model/schema.ts";

// Services across tenants: their handles, the feed that says which tenants have work, and their shared books.
export type { ChangesPage, ChangesQuery, ListedTenant, TenantChange, WatchedStream } from "../wire/changes.ts";
export { MAX_DESCRIBED_TENANTS, SERVICE_KINDS, sharedBookName, TENANTS_MARK } from "../wire/shared-books.ts";
export {
  AllTenants,
  AllTenantsBook,
  findTenants,
  readChanges,
  restTenant,
  servicesTenant,
} from "./handles/all-tenants.ts";
export type { TenantRecord } from "./handles/tenant.ts";

// Tracing: a push and each call of a handler get a span, and a message carries its trace from one to the other.
export { inSpan, outsideTrace, tracedCaller } from "./telemetry/caller-trace.ts";
export { formatTraceparent, parseTraceparent, TRACEPARENT } from "../wire/telemetry.ts";
export { observed, processRecord } from "./telemetry/handlers.ts";
export { activeTrace, withTrace } from "./telemetry/headers.ts";
export { isObserved } from "./telemetry/instruments.ts";
export { Operation, processing, type Subject } from "./telemetry/operation.ts";
export { WorkSpan } from "./telemetry/work-span.ts";
export { SOURCE_BOOK_HEADER, SOURCE_SEQ_HEADER } from "../wire/names.ts";
