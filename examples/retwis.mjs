// Retwis, a small social network, on one store: users, posts and timelines are objects, and a post is a transaction.
import { randomUUID, scryptSync } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { count, firstValueFrom, lastValueFrom, share, skip, takeWhile } from "rxjs";
import { open } from "weftlog/embedded";
import { store } from "weftlog/store";

const TIMELINE_POSTS = 50;

const data = await mkdtemp(join(tmpdir(), "weftlog-retwis-"));
const client = await open({ data });
const social = client.tenant("social");
const objects = store(social, "retwis");

const hash = (password, salt) => scryptSync(password, salt, 32).toString("hex");

/** Finding the name absent is a read like any other, so of two who want it only one gets it. */
function register(name, password) {
  const salt = randomUUID();
  const user = { salt, hash: hash(password, salt), followers: [], posts: 0 };
  return objects.transaction(async (tx) => {
    if (await tx.get(`user:${name}`)) return false;
    tx.set(`user:${name}`, user);
    return true;
  });
}

async function login(name, password) {
  const user = await objects.get(`user:${name}`);
  return user !== undefined && user.hash === hash(password, user.salt);
}

function follow(follower, name) {
  return objects.transaction(async (tx) => {
    const user = await tx.get(`user:${name}`);
    if (!user.followers.includes(follower))
      tx.set(`user:${name}`, { ...user, followers: [...user.followers, follower] });
  });
}

function post(author, text) {
  return objects.transaction(async (tx) => {
    const user = await tx.get(`user:${author}`);
    const key = `post:${author}:${++user.posts}`;
    tx.set(`user:${author}`, user);
    tx.set(key, { author, text });
    const readers = [author, ...user.followers].map((name) => `timeline:${name}`);
    for (const [index, keys = []] of (await tx.getMany(readers)).entries()) {
      tx.set(readers[index], [key, ...keys].slice(0, TIMELINE_POSTS));
    }
  });
}

/** Both reads are of one snapshot, and nothing is written. */
function timeline(name) {
  return objects.transaction(async (tx) => tx.getMany((await tx.get(`timeline:${name}`)) ?? []), { readOnly: true });
}

try {
  await social.create();
  const names = ["ada", "bob", "cy"];
  await Promise.all(names.map((name) => register(name, `${name}'s secret`)));
  const [right, wrong] = [await login("ada", "ada's secret"), await login("ada", "a guess")];
  console.log(`ada logs in: ${right}; with a wrong password: ${wrong}`);
  console.log(`The name ada is free: ${await register("ada", "mine now")}`);
  await Promise.all([follow("bob", "ada"), follow("cy", "ada"), follow("cy", "bob")]);

  const watched = objects.observe("timeline:cy").pipe(share());
  const untilFull = takeWhile((keys) => keys.length < 30, true);
  const changes = lastValueFrom(watched.pipe(skip(1), untilFull, count()));
  await firstValueFrom(watched);

  // All 30 posts race for cy's timeline. Those that lose run again.
  await Promise.all(names.flatMap((name) => Array.from({ length: 10 }, (_, n) => post(name, `Thought ${n + 1}`))));
  for (const name of names) {
    const posts = await timeline(name);
    const authors = [...new Set(posts.map(({ author }) => author))].toSorted((a, b) => a.localeCompare(b));
    console.log(`${name} sees ${posts.length} posts, by ${authors.join(", ")}`);
  }
  console.log(`cy watched her timeline change ${await changes} times`);
} finally {
  await client.close();
  await rm(data, { recursive: true });
}
