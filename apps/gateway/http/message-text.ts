import type { StoredData } from "../../../packages/sdk/libraries/queue/served-queue.ts";

/** A message or a dead letter as JSON. As for records, `data` is copied as text, so that every digit survives. */
export function messageText({ data, ...fields }: { id: number; data: StoredData }): string {
  const value =
    data instanceof Uint8Array ? `"dataBase64":"${Buffer.from(data).toString("base64")}"` : `"data":${data.text}`;
  return `${JSON.stringify(fields).slice(0, -1)},${value}}`;
}

/** `{ [plural]: messages, next? }` as JSON. */
export function messagesText(plural: string, messages: { id: number; data: StoredData }[], next?: number): string {
  return `{"${plural}":[${messages.map(messageText).join()}]${next === undefined ? "" : `,"next":${next}`}}`;
}

/** A schedule for JSON, in which bytes are `dataBase64` as in a message. */
export function shownSchedule<Schedule extends object>(schedule: Schedule & { data?: unknown }): Schedule {
  const { data } = schedule;
  if (!(data instanceof Uint8Array)) return schedule;
  return { ...schedule, data: undefined, dataBase64: Buffer.from(data).toString("base64") };
}
