import { expect, test } from "vitest";
import { TIMING } from "../../../test/verification/simulation/plan.ts";
import { ManualHost } from "../../../testbed/manual-host.ts";
import { Poll } from "./poll.ts";

function pair() {
  const [asker, peer] = ["asker", "peer"].map((id) => {
    const host = new ManualHost();
    return { host, poll: new Poll({ host, timing: TIMING, id, answer: (question) => `${id}: ${String(question)}` }) };
  });
  const deliver = (from, to) => {
    for (const message of from.host.sent.splice(0)) for (let twice = 0; twice < 2; twice++) to.poll.receive(message);
  };
  const pass = (ms) => {
    asker.host.monotonic += ms;
    asker.poll.tick();
  };
  peer.poll.tick();
  deliver(peer, asker);
  return { asker, peer, deliver, pass };
}

test("a lost question is asked again, and a repeated answer counts once", async () => {
  const { asker, peer, deliver, pass } = pair();
  const answers = asker.poll.ask("who?");
  asker.host.sent.length = 0;
  pass(TIMING.retryMs);
  deliver(asker, peer);
  deliver(peer, asker);
  expect(await answers).toEqual(["asker: who?", "peer: who?"]);
});

test("a gateway that goes silent is left out", async () => {
  const { asker, pass } = pair();
  const answers = asker.poll.ask("who?");
  pass(TIMING.detectMs + 1);
  expect(await answers).toEqual(["asker: who?"]);
});
