/** The names of the libraries' hidden books in a tenant. docs/formats.md describes them. */
import { APP_SUFFIX, HIDDEN_MARK, QUEUE_SUFFIX } from "../../internal.ts";
import { escapeName } from "./books.ts";

/** `base` is the name of the book that is read, or the prefix of those that are. */
export function consumerBookName(base: string, kind: "group" | "processor", name: string): string {
  return `${base}${HIDDEN_MARK}${kind}/${escapeName(name)}`;
}

export function queueBookName(name: string): string {
  return name + QUEUE_SUFFIX;
}

export function appBookName(app: string): string {
  return app + APP_SUFFIX;
}

export function functionQueueName(app: string, name: string): string {
  return `${appBookName(app)}/${escapeName(name)}`;
}

/** `owner` is the book of a queue or an app, and deleting it deletes this one. */
export function scheduleBookName(owner: string): string {
  return `${owner}${HIDDEN_MARK}schedules`;
}
