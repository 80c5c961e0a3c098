/** Whether an `Accept` header names server-sent events, and does not rate JSON above them. */
export function prefersEvents(accept: string = ""): boolean {
  const qualities = new Map<string, number>();
  for (const range of accept.toLowerCase().split(",")) {
    const [type, ...parameters] = range.split(";").map((part) => part.trim());
    qualities.set(type!, Number(parameters.find((parameter) => parameter.startsWith("q="))?.slice(2) ?? 1));
  }
  const events = qualities.get("text/event-stream") ?? 0;
  return events > 0 && events >= (qualities.get("application/json") ?? 0);
}
