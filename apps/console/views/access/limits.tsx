/** Shows what a token allows. */
import type { ComponentChildren, JSX } from "preact";
import type { Access, ServiceTokenInfo } from "../../../../packages/wire/calls.ts";
import { Badge, Card, Chips, FoldedChips, Name } from "../../parts/text.tsx";
import { Facts } from "../../parts/tiles.tsx";
import { dateTime } from "../../state/format.ts";
import { useSession } from "../../state/session.ts";
import { ActorName } from "./actor.tsx";

export type Token = ServiceTokenInfo;

export function expiryOf({ expiresAt }: Token): string {
  return expiresAt ? dateTime(expiresAt) : "never";
}

/** For `Facts`: its scopes, and the limits that it has. */
export function allowedBy(token: Access & Pick<Token, "admin">): Record<string, ComponentChildren> {
  const { admin, scopes, tenantPrefix, bookPrefix, books, tags } = token;
  return {
    Scopes: admin ? <Badge tone="warn">admin</Badge> : <Chips of={scopes} />,
    "Tenant prefix": tenantPrefix ? <Name of={tenantPrefix} /> : undefined,
    "Book prefix": bookPrefix ? <Name of={bookPrefix} /> : undefined,
    Books: books && <FoldedChips of={books} />,
    Tags: tags && <FoldedChips of={tags} />,
    Limits: !tenantPrefix && !bookPrefix && !books && !tags && "none",
  };
}

export function TokenFacts({ of: token }: { of: Token }): JSX.Element {
  const facts = {
    Name: token.name && <Name of={token.name} />,
    ...allowedBy(token),
    Expires: expiryOf(token),
    "Made by": token.createdBy && <ActorName of={token.createdBy} />,
  };
  return <Facts of={facts} />;
}

/** What the signed-in token may do. */
export function OwnAccess(): JSX.Element {
  const { access } = useSession().may;
  return (
    <Card title="Your token">
      <Facts of={allowedBy(access)} />
      <p class="hint">The console shows only what this token may see and do.</p>
    </Card>
  );
}
