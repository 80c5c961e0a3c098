import { DBOS } from "@dbos-inc/dbos-sdk";
import { registerDataSource, runTransaction } from "@dbos-inc/dbos-sdk/datasource";
import type { Pool, PoolClient } from "pg";

export type Transact = <Result>(name: string, body: (client: PoolClient) => Promise<Result>) => Promise<Result>;

const NAME = "travel";
const CREATE = "CREATE TABLE checkpoints (workflow text, step int, output text, PRIMARY KEY (workflow, step))";
const RECORD = { name: "record", text: "INSERT INTO checkpoints VALUES ($1, $2, $3) ON CONFLICT DO NOTHING" };
const RECORDED = "SELECT output FROM checkpoints WHERE workflow = $1 AND step = $2";

/**
 * A DBOS data source with the fewest statements that keep a transaction exactly once: its checkpoint commits with it,
 * and a repeat that meets the checkpoint rolls back. No query builder stands between it and the driver.
 */
export function transactionsOn(pool: Pool): Transact {
  registerDataSource({
    name: NAME,
    initialize: async () => void (await pool.query(CREATE)),
    destroy: async () => {},
    async invokeTransactionFunction(config, target, body, ...args) {
      const step = [DBOS.workflowID, DBOS.stepID];
      const client = ((config as { client?: PoolClient }).client = await pool.connect());
      try {
        await client.query("BEGIN");
        const result = await body.apply(target, args);
        const { rowCount } = await client.query(RECORD, [...step, JSON.stringify(result)]);
        await client.query(rowCount === 1 ? "COMMIT" : "ROLLBACK");
        return rowCount === 1 ? result : JSON.parse((await client.query(RECORDED, step)).rows[0].output);
      } catch (error) {
        await client.query("ROLLBACK");
        throw error;
      } finally {
        client.release();
      }
    },
  });
  return (name, body) => {
    const config: { client?: PoolClient } = {};
    return runTransaction(() => body(config.client!), name, { dsName: NAME, config });
  };
}
