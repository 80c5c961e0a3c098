import { expect, test } from "vitest";
import { ManualHost } from "../../testbed/manual-host.ts";
import { PendingRequests } from "./pending-requests.ts";

function start() {
  const host = new ManualHost();
  const events: string[] = [];
  const requests = new PendingRequests<{ isHopeless?: boolean }>(host, {
    send: ({ id }) => (events.push(`send ${id}`), 10),
    shouldGiveUp: ({ isHopeless = false }) => isHopeless,
    gaveUp: ({ id }) => events.push(`give up ${id}`),
  });
  const pass = (ms: number) => {
    host.monotonic += ms;
    requests.tick();
    return events.splice(0);
  };
  return { requests, pass };
}

test("a request is sent at once, resent when due, and given up once at its deadline", () => {
  const { requests, pass } = start();
  requests.add({}, 25);
  expect([9, 1, 9, 1, 5, 100].map(pass)).toEqual([["send 1"], ["send 1"], [], ["send 1"], ["give up 1"], []]);
  expect(requests.get(1)).toBeUndefined();
});

test("an answered request is taken once, and never sent again", () => {
  const { requests, pass } = start();
  const [answered, other] = [requests.add({}, 25), requests.add({}, 25)];
  expect([requests.take(1), requests.take(1), ...requests.values()]).toEqual([answered, undefined, other]);
  expect(pass(10)).toEqual(["send 1", "send 2", "send 2"]);
});

test("the owner can move a deadline, or give up before it", () => {
  const { requests, pass } = start();
  const request = requests.add({}, 5);
  request.deadlineMs = Infinity;
  expect(pass(9)).toEqual(["send 1"]);
  request.isHopeless = true;
  expect(pass(0)).toEqual(["give up 1"]);
});
