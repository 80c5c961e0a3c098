import type { Tenant } from "weftlog";
import { store } from "weftlog/store";
import { type Post, type RetwisSystem, type Timeline, TIMELINE_POSTS, type User } from "./retwis.ts";

const LOAD_STEP = 500;

const userKey = (id: number): string => `user:${id}`;
const timelineKey = (id: number): string => `timeline:${id}`;
const postKey = (id: number): string => `post:${id}`;

/** Retwis on one store, with its default settings: linearizable reads and serializable transactions. */
export function retwisOn(tenant: Tenant): RetwisSystem {
  const objects = store<User | Timeline | Post>(tenant, "retwis");

  async function setAll(keyOf: (id: number) => string, values: (User | Timeline | Post)[]): Promise<void> {
    for (let first = 0; first < values.length; first += LOAD_STEP) {
      const some = values.slice(first, first + LOAD_STEP);
      await Promise.all(some.map((value, nth) => objects.set(keyOf(first + nth), value)));
    }
  }

  return {
    name: "Weftlog",
    async load({ users, timelines, posts }) {
      await setAll(userKey, users);
      await setAll(timelineKey, timelines);
      await setAll(postKey, posts);
    },
    user: (id) => objects.get(userKey(id)) as Promise<User>,
    timeline: (id) =>
      objects.transaction(
        async (tx) => {
          const { posts } = (await tx.get(timelineKey(id))) as Timeline;
          return (await tx.getMany(posts.map(postKey))) as Post[];
        },
        { readOnly: true },
      ),
    post: (id, post) =>
      objects.transaction(async (tx) => {
        const author = (await tx.get(userKey(post.author))) as User;
        tx.set(userKey(post.author), { ...author, posts: author.posts + 1 });
        tx.set(postKey(id), post);
        const keys = author.followers.map(timelineKey);
        for (const [nth, { posts, received }] of ((await tx.getMany(keys)) as Timeline[]).entries()) {
          tx.set(keys[nth]!, { posts: [...posts, id].slice(-TIMELINE_POSTS), received: received + 1 });
        }
      }),
    async counts(ids) {
      const users = (await objects.getMany(ids.map(userKey))) as User[];
      const timelines = (await objects.getMany(ids.map(timelineKey))) as Timeline[];
      return ids.map((_, nth) => ({ posts: users[nth]?.posts, received: timelines[nth]?.received }));
    },
  };
}
