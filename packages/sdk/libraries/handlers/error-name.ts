/** A subclass that sets no `name` inherits "Error", and then its class's name says more. */
export function nameOfError(thrown: unknown): string {
  const { name } = Object(thrown) as { name?: unknown };
  const isInherited = thrown instanceof Error && name === "Error" && !Object.hasOwn(thrown, "name");
  return (isInherited ? thrown.constructor.name : typeof name === "string" && name) || "Error";
}
