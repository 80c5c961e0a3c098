/**
 * The tree of aggregators that reports climb on their way to the leader. It is soft state, announced in the leader's
 * heartbeat. Storage heartbeats repeat every report to the leader directly, so a broken tree costs only latency.
 */
export interface Tree {
  /** Orderers in heap order: the leader first, and node i under node floor((i - 1) / fanIn). */
  nodes: string[];
  fanIn: number;
}

/** Takes as many standbys as it needs for no node to hear more than `fanIn` shards or nodes, or all there are. */
export function planTree(leader: string, standbys: readonly string[], shards: number, fanIn: number): Tree {
  let needed = 0;
  for (let width = shards; width > fanIn && needed < standbys.length; needed += width) width = Math.ceil(width / fanIn);
  return { nodes: [leader, ...standbys.toSorted().slice(0, needed)], fanIn };
}

/** Where a segment's holders report. They all pick the same leaf, which can therefore find the quorum's count. */
export function leafFor({ nodes, fanIn }: Tree, segment: number): string {
  const firstLeaf = Math.ceil((nodes.length - 1) / fanIn);
  return nodes[firstLeaf + (segment % (nodes.length - firstLeaf))]!;
}

/** `undefined` for the leader, and for an orderer outside the tree. */
export function parentOf({ nodes, fanIn }: Tree, node: string): string | undefined {
  const index = nodes.indexOf(node);
  return index < 1 ? undefined : nodes[Math.floor((index - 1) / fanIn)];
}
