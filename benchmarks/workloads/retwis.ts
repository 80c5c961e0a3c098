/** Retwis, a small social network: 15% logins, 30% profiles, 50% timelines and 5% posts. */
import { Random } from "../../testbed/random.ts";
import { expectEqual, type Workload } from "../harness/contest.ts";

const USERS = 10_000;
export const TIMELINE_POSTS: number = 10;

export interface User {
  name: string;
  password: string;
  /** Whose timelines get this user's posts. The user is one of them. */
  followers: number[];
  posts: number;
}

export interface Timeline {
  /** The ids of the newest posts, oldest first. */
  posts: number[];
  /** How many it has ever had, which shows a lost update. */
  received: number;
}

export interface Post {
  author: number;
  text: string;
}

/** Each list is indexed by id. */
export interface Network {
  users: User[];
  timelines: Timeline[];
  posts: Post[];
}

export interface RetwisSystem {
  name: string;
  load(network: Network): Promise<void>;
  user(id: number): Promise<User | undefined>;
  /** Reads a timeline and then its posts, on one snapshot. */
  timeline(id: number): Promise<(Post | undefined)[]>;
  /** In one transaction: counts the post on its author, stores it, and puts it on every follower's timeline. */
  post(id: number, post: Post): Promise<void>;
  /** For the checks. */
  counts(ids: number[]): Promise<{ posts: number | undefined; received: number | undefined }[]>;
}

const STRIDE = 997;
const IDS = Array.from({ length: USERS }, (_, id) => id);
const around = (id: number, stride: number): number[] =>
  Array.from({ length: TIMELINE_POSTS }, (_, nth) => (id + nth * stride) % USERS);
const followersOf = (id: number): number[] => around(id, STRIDE);
const followedBy = (id: number): number[] => around(id, USERS - STRIDE);
const postBy = (author: number): Post => ({ author, text: "x".repeat(140) });

/** Everyone starts with one post, so timelines are full, and the work is the same from first to last. */
export async function loadRetwis(system: RetwisSystem): Promise<Workload> {
  await system.load({
    users: IDS.map((id) => ({ name: `user-${id}`, password: `password-${id}`, followers: followersOf(id), posts: 1 })),
    timelines: IDS.map((id) => ({ posts: followedBy(id), received: TIMELINE_POSTS })),
    posts: IDS.map(postBy),
  });
  return new Retwis(system);
}

class Retwis implements Workload {
  private readonly system: RetwisSystem;
  private readonly random = new Random(1);
  private readonly posted = IDS.map(() => 1);
  private readonly unchecked = new Set<number>();
  private nextPost = USERS;

  constructor(system: RetwisSystem) {
    this.system = system;
  }

  async operate(): Promise<void> {
    const [percent, id] = [this.random.integer(0, 99), this.random.integer(0, USERS - 1)];
    if (percent < 15) expectEqual("a password", (await this.system.user(id))?.password, `password-${id}`);
    else if (percent < 45) expectEqual("a profile's name", (await this.system.user(id))?.name, `user-${id}`);
    else if (percent < 95) await this.readTimeline(id);
    else await this.post(id);
  }

  /** Checks every user and timeline that was written since the last check. */
  async verify(): Promise<void> {
    const ids = [...new Set([...this.unchecked].flatMap(followersOf))];
    this.unchecked.clear();
    const counts = await this.system.counts(ids);
    for (const [nth, id] of ids.entries()) {
      const received = followedBy(id).reduce((sum, author) => sum + this.posted[author]!, 0);
      expectEqual(`the number of user ${id}'s posts`, counts[nth]?.posts, this.posted[id]);
      expectEqual(`the number of posts that timeline ${id} received`, counts[nth]?.received, received);
    }
  }

  private async readTimeline(id: number): Promise<void> {
    const authors = followedBy(id);
    const posts = (await this.system.timeline(id)).filter((post) => post && authors.includes(post.author));
    expectEqual("the number of a timeline's posts by those it follows", posts.length, TIMELINE_POSTS);
  }

  private async post(author: number): Promise<void> {
    await this.system.post(this.nextPost++, postBy(author));
    this.posted[author]!++;
    this.unchecked.add(author);
  }
}
