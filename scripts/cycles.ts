/**
 * Fails if folders of the source import each other in a circle, and prints the imports that close it.
 *
 * A subfolder is a folder of its own. Its parent's files may assemble it or be what it builds on, but not both.
 * Imports of types count too, since a reader has to follow them.
 */
import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";

const SOURCES = ["apps", "packages"];
const RELATIVE_IMPORT = /(?:from |import\(|import )"(\.[^"]+)"/g;

/** For each folder, the folders that it imports, each with one such import. */
type Graph = Map<string, Map<string, string>>;

function importGraph(): Graph {
  const graph: Graph = new Map();
  const files = SOURCES.flatMap((top) =>
    readdirSync(top, { recursive: true, encoding: "utf8" }).map((path) => `${top}/${path}`),
  );
  for (const file of files.filter((path) => /(?<!\.test)\.tsx?$/.test(path))) {
    const folder = posix.dirname(file);
    const imported = graph.get(folder) ?? new Map<string, string>();
    graph.set(folder, imported);
    for (const [, specifier] of readFileSync(file, "utf8").matchAll(RELATIVE_IMPORT)) {
      const target = posix.join(folder, specifier!);
      if (posix.dirname(target) !== folder) imported.set(posix.dirname(target), `${file} imports ${target}`);
    }
  }
  return graph;
}

/** The imports of the shortest way from `start` back to it, by a breadth-first search. */
function cycleThrough(graph: Graph, start: string): string[] | undefined {
  const ways = new Map<string, string[]>([[start, []]]);
  for (const [folder, way] of ways) {
    for (const [next, step] of graph.get(folder) ?? []) {
      if (next === start) return [...way, step];
      if (!ways.has(next)) ways.set(next, [...way, step]);
    }
  }
  return undefined;
}

const graph = importGraph();
const cycles = new Set([...graph.keys()].flatMap((folder) => cycleThrough(graph, folder)?.sort().join("\n  ") ?? []));
for (const cycle of cycles) console.error(`a cycle of folders:\n  ${cycle}`);
console.log(`${graph.size} folders, ${cycles.size} cycles`);
process.exitCode = cycles.size === 0 ? 0 : 1;
