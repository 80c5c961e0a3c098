/** Windows reports no limit, and has none that a server would reach. */
const NO_LIMIT = 1 << 20;

let limit: number | undefined;

/** How many files and sockets this process may have open. Node raises that to the hard limit when it starts. */
export function descriptorLimit(): number {
  if (limit !== undefined) return limit;
  // The report would otherwise look up the name of every socket's peer.
  const report = process.report as NodeJS.ProcessReport & { excludeNetwork: boolean };
  const { excludeNetwork } = report;
  report.excludeNetwork = true;
  const { userLimits } = report.getReport() as { userLimits?: { open_files?: { soft: number | "unlimited" } } };
  report.excludeNetwork = excludeNetwork;
  const soft = userLimits?.open_files?.soft;
  return (limit = typeof soft === "number" ? soft : NO_LIMIT);
}
