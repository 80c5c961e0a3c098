import { expect, test } from "vitest";
import { MemoryBudgets } from "./request-cost.ts";

const MIB = 1024 * 1024;

test.each(["requests", "bodies", "replies"] as const)(
  "a service that names many tenants leaves %s for others",
  (kind) => {
    const memory = new MemoryBudgets(1024 * MIB);
    const budgetOf = (service: string, name: string) => memory.forCaller(service, { service }, name)[kind];
    const stalled = ["a", "b"].map((name) => budgetOf("greedy", name));
    for (const budget of stalled) while (budget.hasRoom) budget.take(MIB);
    expect(Object.fromEntries(memory.held())[kind]).toBeLessThanOrEqual(129 * MIB);
    expect(budgetOf("greedy", "quiet").hasRoom).toBe(true);
    for (let name = 0; budgetOf("greedy", `${name}`).hasRoom; name++) budgetOf("greedy", `${name}`).take(MIB);
    for (const other of [budgetOf("other", "a"), memory.forCaller("token", { tenant: "a" }, "a")[kind]]) {
      other.take(8 * MIB);
      expect(other.hasRoom).toBe(true);
    }
    stalled[0].give(96 * MIB);
    expect(budgetOf("greedy", "quiet").hasRoom).toBe(true);
  },
);
