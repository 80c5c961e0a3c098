import { type Collection, MongoClient } from "mongodb";
import { Child } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { freePort } from "../../testbed/ports.ts";
import { until } from "../../testbed/until.ts";
import { type Side, sideOf } from "../harness/contest.ts";
import { provideProgram } from "../harness/provide.ts";
import {
  loadRetwis,
  type Post,
  type RetwisSystem,
  type Timeline,
  TIMELINE_POSTS,
  type User,
} from "../workloads/retwis.ts";

type Stored<Fields> = Fields & { _id: number };

export async function start(dir: string, quick: boolean): Promise<Side> {
  const system = await startRetwis(dir);
  return sideOf(system.name, await loadRetwis(system), quick);
}

async function startRetwis(dir: string): Promise<RetwisSystem> {
  const client = await startReplicaSet(dir);
  const db = client.db("retwis");
  // Every lookup uses the index on `_id`. Clustering by it is far slower, since `$in` then scans a range.
  const users = await db.createCollection<Stored<User>>("users");
  const timelines = await db.createCollection<Stored<Timeline>>("timelines");
  const posts = await db.createCollection<Stored<Post>>("posts");
  return {
    name: `MongoDB ${(await db.admin().buildInfo()).version}`,
    async load(network) {
      await users.insertMany(network.users.map(withId));
      await timelines.insertMany(network.timelines.map(withId));
      await posts.insertMany(network.posts.map(withId));
    },
    user: async (_id) => (await users.findOne({ _id })) ?? undefined,
    // A snapshot session is cheaper than a transaction that only reads, since it has no commit.
    timeline: (_id) =>
      client.withSession({ snapshot: true }, async (session) => {
        const timeline = await timelines.findOne({ _id }, { session });
        return posts.find({ _id: { $in: timeline!.posts } }, { session }).toArray();
      }),
    post: (_id, post) =>
      client.withSession((session) =>
        session.withTransaction(async () => {
          const author = await users.findOneAndUpdate({ _id: post.author }, { $inc: { posts: 1 } }, { session });
          await posts.insertOne({ _id, ...post }, { session });
          const deliver = { $push: { posts: { $each: [_id], $slice: -TIMELINE_POSTS } }, $inc: { received: 1 } };
          await timelines.updateMany({ _id: { $in: author!.followers } }, deliver, { session });
        }),
      ),
    async counts(ids) {
      const [user, timeline] = [await byId(users), await byId(timelines)];
      return ids.map((id) => ({ posts: user.get(id)?.posts, received: timeline.get(id)?.received }));
    },
  };
}

function withId<Fields>(fields: Fields, _id: number): Stored<Fields> {
  return { _id, ...fields };
}

async function byId<Fields>(collection: Collection<Stored<Fields>>): Promise<Map<number, Stored<Fields>>> {
  const all = (await collection.find().toArray()) as Stored<Fields>[];
  return new Map(all.map((each) => [each._id, each]));
}

/** One member, since transactions need a replica set. A write is answered once the journal is synced. */
async function startReplicaSet(dir: string): Promise<MongoClient> {
  const port = await freePort();
  const host = `127.0.0.1:${port}`;
  const child = new Child(await provideProgram("mongod"), [
    ...["--bind_ip", "127.0.0.1", "--port", `${port}`, "--nounixsocket", "--dbpath", dir, "--replSet", "bench"],
    ...["--quiet", "--slowms", "60000", "--setParameter", "diagnosticDataCollectionEnabled=false"],
  ]);
  await child.printed(/Waiting for connections/);
  const client = new MongoClient(`mongodb://${host}`, { directConnection: true, w: "majority", journal: true });
  defer(() => client.close());
  const admin = client.db("admin");
  await admin.command({ replSetInitiate: { _id: "bench", members: [{ _id: 0, host }] } });
  await until("MongoDB to be primary", async () => (await admin.command({ hello: 1 })).isWritablePrimary);
  return client;
}
