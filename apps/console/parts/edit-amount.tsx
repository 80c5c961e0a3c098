import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { invalid } from "../../../packages/wire/errors.ts";
import { exactly, type Units } from "../state/units.ts";
import { Action } from "./action.tsx";
import type { FormFields } from "./form.tsx";
import { Name } from "./text.tsx";

interface AmountProps {
  /** The setting's name, as in "Keep for". */
  title: string;
  value: number | undefined;
  units: Units;
  /** The unit that is offered while there is no value. */
  usualUnit?: string | undefined;
  /** What an empty field means. */
  placeholder: string;
}

interface EditAmountProps extends AmountProps {
  /** The name of the tenant or the book. */
  owner: string;
  /** A "count" may be 0, a "positive" one may not, and a "ratio" need not be whole. */
  kind: "count" | "positive" | "ratio";
  /** `null` removes the setting. */
  save: (value: number | null) => Promise<unknown>;
  children: ComponentChildren;
}

/** A button that edits one numeric setting in a dialog. */
export function EditAmount({ owner, kind, save, children, ...amount }: EditAmountProps): JSX.Element {
  const subject = (
    <>
      “{amount.title}” of <Name of={owner} />
    </>
  );

  async function run(fields: FormFields): Promise<JSX.Element> {
    const size = amount.units[fields.text("unit") ?? ""]!;
    const value = kind === "ratio" ? fields.number("amount") : fields.whole("amount", size);
    if (value === 0 && kind !== "count") throw invalid(`“${amount.title}”`, "must be more than 0, or empty");
    await save(value ?? null);
    return <>{subject} was changed.</>;
  }

  return (
    <Action label="Edit" subject={amount.title} ask={{ title: <>Change {subject}</>, confirm: "Save" }} run={run}>
      <AmountFields {...amount} />
      {children}
    </Action>
  );
}

function AmountFields({ title, value, units, usualUnit = "", placeholder }: AmountProps): JSX.Element {
  // Taken once, so that a refresh does not change the fields while the dialog is open.
  const [[amount, firstUnit]] = useState(() => (value === undefined ? ["", usualUnit] : exactly(value, units)));
  const [unit, setUnit] = useState(firstUnit);
  return (
    <div class="amount">
      <label class="field">
        {title}
        <input name="amount" type="number" min="0" step="any" defaultValue={`${amount}`} placeholder={placeholder} />
      </label>
      {unit !== "" && (
        <label class="field">
          Unit
          <select name="unit" value={unit} onChange={(event) => setUnit(event.currentTarget.value)}>
            {Object.keys(units).map((each) => (
              <option>{each}</option>
            ))}
          </select>
        </label>
      )}
    </div>
  );
}
