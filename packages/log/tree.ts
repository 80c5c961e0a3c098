/**
 * The tree of aggregators through which storage's reports reach the leader. It is not stored: the leader announces it
 * in its heartbeat. Storage's heartbeats repeat every report to the leader, so a broken tree costs only latency.
 */
export interface Tree {
  /** Orderers in heap order: the leader first, and node i under node floor((i - 1) / fanIn). */
  nodes: string[];
  fanIn: number;
}

/** Adds standbys to the tree until no node hears more than `fanIn` shards or nodes, or none is left. */
export function planTree(leader: string, standbys: readonly string[], shards: number, fanIn: number): Tree {
  let needed = 0;
  for (let width = shards; width > fanIn && needed < standbys.length; needed += width) width = Math.ceil(width / fanIn);
  return { nodes: [leader, ...standbys.toSorted().slice(0, needed)], fanIn };
}

/** The node to which a segment's holders report. All pick the same leaf, so it can tell what a quorum has. */
export function leafFor({ nodes, fanIn }: Tree, segment: number): string {
  const firstLeaf = Math.ceil((nodes.length - 1) / fanIn);
  return nodes[firstLeaf + (segment % (nodes.length - firstLeaf))]!;
}

/** `undefined` for the leader, and for an orderer outside the tree. */
export function parentOf({ nodes, fanIn }: Tree, node: string): string | undefined {
  const index = nodes.indexOf(node);
  return index < 1 ? undefined : nodes[Math.floor((index - 1) / fanIn)];
}
