import type { JSX } from "preact";
import type { Actor } from "../../../../packages/wire/audit.ts";
import { Name } from "../../parts/text.tsx";

/** The id is shown too, since anyone can give a token another's name, such as "admin". */
export function ActorName({ of: { id, name } }: { of: Actor }): JSX.Element {
  return (
    <>
      <Name of={name} />
      {id !== name && (
        <span class="actor-id">
          {" "}
          <Name of={id} />
        </span>
      )}
    </>
  );
}
