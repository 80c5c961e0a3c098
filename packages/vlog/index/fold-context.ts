import type { LogIndex } from "./log-index.ts";

type IndexPart = "catalog" | "postings" | "lastRecords" | "trimmedBytes" | "tagCounts";

/** What folding one frame may use: the parts of the index, and the frame's tenant and place in the log. */
export interface FoldContext extends Pick<LogIndex, IndexPart | "steadyTime" | "isWatched" | "touch"> {
  tenant: number;
  /** The seq of the frame's first slot. */
  seq: number;
  /** The time of the cut that ordered the frame. */
  time: number;
}
