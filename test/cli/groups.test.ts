import { firstValueFrom } from "rxjs";
import { expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";
import { cliOf, words } from "./user.ts";

test("groups and processors are listed, shown, rewound and deleted", async () => {
  const server = await startServer();
  const client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
  const acme = client.tenant("acme");
  const orders = acme.book("orders");
  await acme.create();
  await orders.create();
  const { first } = await orders.append([{ data: 1 }, { data: 2 }, { data: 3 }]);
  await consumerGroup(acme, "audit").create();
  await firstValueFrom(processor(orders, "totals").run(() => {}));
  const billing = consumerGroup(orders, "billing", { partitions: 2 });
  await billing.create();
  const cli = cliOf(server);
  const inOrders = (line: string) => words(`${line} --tenant acme --book orders`);

  expect(await cli.ok(words("group list --tenant acme"))).toMatch(/^NAME .*\naudit +\* .*\nbilling +orders +- +2 /);
  expect(await cli.json(inOrders("processor list"))).toMatchObject({ processors: [{ name: "totals" }] });
  expect(await cli.json(inOrders(`group rewind billing --after ${first}`))).toEqual({ cursor: first });
  expect(await cli.ok(inOrders("group show billing"))).toMatch(
    /^health +stalled; the lag is \d+ s old\nlag +2\n\nNo members[^]*^PARTITION +CURSOR/m,
  );
  await cli.ok(inOrders("group rewind billing --since 1h"));
  expect(await cli.json(inOrders("group show billing"))).toEqual({ ...(await billing.describe()), lag: 3 });
  expect(await cli.run(inOrders("group rewind billing"))).toMatchObject({ code: 2, stdout: "" });

  expect(await cli.json(inOrders("group delete billing"))).toEqual({ name: "billing", deleted: true });
  const missing = await cli.run(inOrders("group rewind billing --after 0"));
  expect(missing).toMatchObject({ code: 1, stderr: expect.stringMatching(/"billing".*\(not_found\)/s) });
});
