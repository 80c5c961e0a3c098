/** Runs one query on a tenant of its own, and checks what it wrote. */
import { deepStrictEqual, equal } from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Observable } from "rxjs";
import type { Tenant } from "weftlog";
import { until } from "../../../testbed/until.ts";
import { inLanes } from "../../harness/measure.ts";
import type { Answer } from "./answers.ts";
import { DISORDER_MS, type Event } from "./generator.ts";
import type { Plan } from "./queries.ts";

export interface Query {
  title: string;
  reads: Event["book"][];
  start(tenant: Tenant, plan: Plan): Observable<unknown>;
  answers(events: Event[], windowMs: number): Answer[];
  /** Whether an output replaces the earlier ones of its window. */
  revises?: boolean;
}

export interface Trial {
  tenant: Tenant;
  query: Query;
  events: Event[];
  windowMs: number;
}

interface Arrival {
  answer: Answer;
  atMs: number;
}

const EVENTS_PER_APPEND = 1000;

/** The seconds from starting the query on a backlog until a reader has its last answer. */
export async function drainBacklog(trial: Trial): Promise<number> {
  const { tenant, query, events, windowMs } = trial;
  const input = await prepare(trial);
  let endsAt = 0;
  await inLanes(
    4,
    (index) => index * EVENTS_PER_APPEND < input.length,
    async (index) => {
      const { last } = await tenant.append(input.slice(index * EVENTS_PER_APPEND, (index + 1) * EVENTS_PER_APPEND));
      endsAt = Math.max(endsAt, last);
    },
  );
  const expected = query.answers(events, windowMs);
  const startMs = performance.now();
  const arrivals = await collect(trial, { windowMs, endsAt }, expected, async () => {});
  return (arrivals.reduce((last, { atMs }) => Math.max(last, atMs), 0) - startMs) / 1000;
}

/**
 * Offers the events at a fixed rate, whatever the server does. An answer's latency runs from when the event that makes
 * it due was meant to be sent, to when a reader of the output book has it. The first fifth is a warm-up.
 */
export async function measureLatencies(trial: Trial, perSecond: number): Promise<number[]> {
  const { tenant, query, events, windowMs } = trial;
  const input = await prepare(trial);
  const causeOf = causes(input, query.reads);
  const expected = query.answers(events, windowMs).filter((answer) => causeOf(answer) !== undefined);
  let startMs = 0;
  const dueMs = (n: number): number => startMs + (n * 1000) / perSecond;
  const arrivals = await collect(trial, { windowMs }, expected, async () => {
    startMs = performance.now();
    const appends: Promise<unknown>[] = [];
    for (let sent = 0; sent < input.length; await sleep(1)) {
      const from = sent;
      while (sent < input.length && dueMs(input[sent]!.data.n) <= performance.now()) sent++;
      if (sent > from) appends.push(tenant.append(input.slice(from, sent)));
    }
    await Promise.all(appends);
  });
  const measured = arrivals.filter(({ answer }) => causeOf(answer)! >= events.length / 5);
  return measured.map(({ answer, atMs }) => atMs - dueMs(causeOf(answer)!));
}

async function prepare({ tenant, query, events }: Trial): Promise<Event[]> {
  await tenant.create();
  for (const book of [...query.reads, "counts", "out", "late"]) await tenant.book(book).create();
  return events.filter((event) => query.reads.includes(event.book));
}

/** Gives the number of the event that makes an answer due: its own, or the one that takes every book past its window. */
function causes(input: Event[], books: Event["book"][]): (answer: Answer) => number | undefined {
  const closers = new Map<number, number | undefined>();
  function closerOf(end: number): number | undefined {
    const firsts = books.map((book) =>
      input.find((event) => event.book === book && event.data.at - DISORDER_MS >= end),
    );
    return firsts.includes(undefined) ? undefined : Math.max(...firsts.map((event) => event!.data.n));
  }
  return (answer) => {
    if ("n" in answer) return answer.n;
    if (!closers.has(answer.end)) closers.set(answer.end, closerOf(answer.end));
    return closers.get(answer.end);
  };
}

/** Runs the query until every expected answer has arrived, and fails unless the output book holds just those. */
async function collect(trial: Trial, plan: Plan, expected: Answer[], send: () => Promise<void>): Promise<Arrival[]> {
  const { tenant, query } = trial;
  const out = tenant.book<Answer>("out");
  const finals = query.revises ? new Set(texts(expected)) : undefined;
  const arrivals: Arrival[] = [];
  let failure: unknown;
  const error = (cause: unknown): void => void (failure = cause);
  const next = ({ data: answer }: { data: Answer }): void => {
    if (finals?.has(JSON.stringify(answer)) ?? true) arrivals.push({ answer, atMs: performance.now() });
  };
  const running = out.observe().subscribe({ next, error });
  running.add(query.start(tenant, plan).subscribe({ error }));
  try {
    await send();
    await until(`the answers of ${query.title}`, () => failure !== undefined || arrivals.length >= expected.length);
  } finally {
    running.unsubscribe();
  }
  if (failure !== undefined) throw failure;
  const written = new Map<number, Answer>();
  for await (const { seq, data } of out.read()) written.set(query.revises && "end" in data ? data.end : seq, data);
  deepStrictEqual(texts([...written.values()]), texts(expected), `${query.title} gave wrong answers`);
  equal((await tenant.book("late").tail()).last, 0, `${query.title} took records for late`);
  return arrivals;
}

function texts(answers: Answer[]): string[] {
  return answers.map((answer) => JSON.stringify(answer)).toSorted();
}
