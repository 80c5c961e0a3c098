import { expect, test } from "vitest";
import { startGateway } from "../http/gateway.ts";
import { cliOf, words } from "./user.ts";

test("a message is pushed, failed, shown as a dead letter, redriven and finished", async () => {
  const gateway = await startGateway();
  const { name, path } = await gateway.tenant();
  const cli = cliOf({ url: gateway.url, token: gateway.admin });
  const queue = (line: string, ...more: string[]) => [...words(`queue ${line} --tenant ${name}`), ...more];
  const mail = `${path}/queues/mail`;

  expect(await cli.json(queue("create mail --max-attempts 1 --visibility 1h"))).toMatchObject({ created: true });
  const { id } = await cli.json(queue("push mail --key k"), '{"n":\n9007199254740993}');
  const popped = await cli.ok(queue("pop mail"));
  expect(popped).toMatch(/^{"id":\d+,"attempt":1,.*"data":{"n": 9007199254740993}}\n$/);
  const nacked = await cli.run(queue(`nack mail ${JSON.parse(popped).receipt} garbled`, "--reason", "no\n\u001b[2J"));
  expect(nacked).toMatchObject({
    code: 1,
    stdout: "Failed 1 message.\n",
    stderr: expect.stringContaining("1 receipt did not"),
  });
  await gateway.must("POST", `${mail}/messages`, { dataBase64: "AP8=" });
  const [{ receipt }] = (await gateway.must("POST", `${mail}/pops`)).messages;
  await gateway.must("POST", `${mail}/nacks`, { receipts: [receipt], error: { message: "m", stack: "a\n\u202eb" } });

  const [listed, text, page, typo, unsaid] = await Promise.all([
    cli.ok(queue("list")),
    cli.ok(queue("dead-letters mail --stacks")),
    cli.json(queue("dead-letters mail --limit 1")),
    cli.run(queue("show mial")),
    cli.run(queue("discard mail")),
  ]);
  expect(listed).toMatch(/^NAME +READY .* OLDEST\nmail +0 +0 +0 +2 +-\n$/);
  expect(text).toContain(`${id}, key "k", after 1 attempt: no\\u000a\\u001b[2J\n  data: {"n": 9007199254740993}\n`);
  expect(text).toMatch(/data: bytes AP8=\n {2}attempt 1, \S+Z: Error: m\n +a\n +\\u202eb\n$/);
  expect(page).toEqual(await gateway.must("GET", `${mail}/dead-letters?limit=1`));
  expect(typo).toMatchObject({ code: 1, stderr: expect.stringContaining('queue "mial" does not exist') });
  expect(unsaid.code).toBe(2);

  expect(await cli.json(queue(`redrive mail ${id}`))).toEqual({ count: 1 });
  expect(await cli.json(queue("pop mail --count 9 --ack"))).toMatchObject({ messages: [{ id, attempt: 1 }] });
  expect(await cli.ok(queue("discard mail --all"))).toBe("Discarded 1 dead letter.\n");
  expect(await gateway.must("GET", mail)).toMatchObject({ ready: 0, inFlight: 0, dead: 0 });
  await cli.ok(queue("delete mail"));
  expect(await gateway.must("GET", `${path}/queues`)).toEqual({ queues: [] });
});

test("schedules are made, listed and removed, for a queue and for an app", async () => {
  const gateway = await startGateway();
  const { name, path } = await gateway.tenant();
  const cli = cliOf({ url: gateway.url, token: gateway.admin });
  const args = (line: string, ...more: string[]) => [...words(`${line} --tenant ${name}`), ...more];
  const cron = ["--cron", "30 2 * * *"];
  const [pushes, starts] = await Promise.all([
    cli.json(args("queue schedule mail digest --message [1] --key k --missed all", ...cron)),
    cli.ok(args("function schedule nightly --app shop --function report --input null --time-zone Asia/Tokyo", ...cron)),
  ]);
  expect(pushes).toMatchObject({ name: "digest", data: [1], key: "k", missed: "all", created: true });
  expect(starts).toMatch(/^The schedule "nightly" of app "shop" fires next at \S+T17:30:00.000Z.\n$/);
  const [listed, removed, typo] = await Promise.all([
    cli.ok(args("function schedules --app shop")),
    cli.ok(args("queue unschedule mail digest")),
    cli.run(args("function unschedule nighty --app shop")),
  ]);
  expect(listed).toMatch(/\nnightly +30 2 \* \* \* +Asia\/Tokyo +report +\S+Z +- +-\n$/);
  expect(removed).toBe('Removed schedule "digest" of queue "mail".\n');
  expect(typo).toMatchObject({ code: 1, stderr: expect.stringContaining('there is no schedule "nighty"') });
  expect(await gateway.must("GET", `${path}/queues/mail/schedules`)).toEqual({ schedules: [] });
});
