/** The error's name. A subclass that sets no `name` inherits "Error", and then the class's name is used. */
export function nameOfError(thrown: unknown): string {
  const { name } = Object(thrown) as { name?: unknown };
  const isInherited = thrown instanceof Error && name === "Error" && !Object.hasOwn(thrown, "name");
  return (isInherited ? thrown.constructor.name : typeof name === "string" && name) || "Error";
}

/** Anything can be thrown, even what cannot be made a string. */
export function messageOfError(thrown: unknown): string {
  try {
    return String(thrown instanceof Error ? thrown.message : thrown);
  } catch {
    return "an error with no text";
  }
}
