import type { Tenant } from "weftlog";
import { inLanes } from "../harness/measure.ts";

const CREATES_IN_FLIGHT = 1024;
const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;

export function bookName(index: number): string {
  return `book-${index}`;
}

/** Makes the tenant and its books. */
export async function createBooks(tenant: Tenant, books: number): Promise<void> {
  await tenant.create();
  const create = (index: number): Promise<unknown> => tenant.book(bookName(index)).create();
  await inLanes(CREATES_IN_FLIGHT, (index) => index < books, create);
}

/** Fractions that cover 0 to 1 evenly, each far from the one before. */
export function scatter(step: number): number {
  return (step * GOLDEN_RATIO) % 1;
}
