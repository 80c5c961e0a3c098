/** Runs a change that is too large for one command. Each command's effect says where the next starts, until none is left. */
export async function inSteps(step: (from: string) => Promise<{ from?: string | undefined }>): Promise<void> {
  for (let from: string | undefined = ""; from !== undefined;) ({ from } = await step(from));
}
