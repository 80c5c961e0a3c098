import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { invalid } from "../../../packages/wire/errors.ts";
import { isRepeatedClick, useSubmission } from "../state/submission.ts";
import { ErrorNotice } from "./loaded.tsx";
import { withCodes } from "./stored-text.tsx";
import { Name } from "./text.tsx";

interface FormProps {
  /** The label of the submit button. */
  action: string;
  /** Returns the notice to show. If it throws, the form shows the error and keeps what was typed. */
  submit: (fields: FormFields) => Promise<ComponentChildren>;
  /** Keeps what was typed after a success too. */
  isKept?: boolean;
  children: ComponentChildren;
}

/** A form's values. An empty field is `undefined`, and so is left out of a request. */
export class FormFields {
  private readonly data: FormData;

  constructor(form?: HTMLFormElement) {
    this.data = new FormData(form);
  }

  all(name: string): string[] {
    return this.data.getAll(name) as string[];
  }

  /** Without spaces at its ends, which would make a name that looks like another. `all` keeps them. */
  text(name: string): string | undefined {
    return this.all(name)[0]?.trim() || undefined;
  }

  /** The names in a `LinesField`. They keep their spaces, since without those they would be other names. */
  lines(name: string): string[] | undefined {
    const lines = this.all(name)[0]?.match(/[^\r\n]+/g);
    return lines ?? undefined;
  }

  /** A name that must be given. The browser takes a field of only spaces for filled. */
  name(field: string): string {
    const text = this.text(field);
    if (text === undefined) throw invalid(field, "must not be blank");
    return text;
  }

  number(name: string): number | undefined {
    const text = this.text(name);
    return text === undefined ? undefined : Number(text);
  }

  /** The field's number multiplied by `unit`, and rounded. Only 0 gives 0. */
  whole(name: string, unit: number = 1): number | undefined {
    const number = this.number(name);
    return number && Math.max(Math.round(number * unit), 1);
  }
}

export function Form({ action, submit, isKept, children }: FormProps): JSX.Element {
  const { isBusy, error, start } = useSubmission();
  const [notice, setNotice] = useState<ComponentChildren>(undefined);

  async function send(form: HTMLFormElement): Promise<void> {
    setNotice(undefined);
    setNotice(await submit(new FormFields(form)));
    if (!isKept) form.reset();
  }

  return (
    <form
      aria-label={action}
      autocomplete="off"
      onSubmit={(event) => {
        event.preventDefault();
        start(() => send(event.currentTarget));
      }}
    >
      <div class="fields">
        {children}
        <SubmitButton label={action} isBusy={isBusy} />
      </div>
      <div role="status">{notice}</div>
      {error !== undefined && <ErrorNotice error={error} />}
    </form>
  );
}

type SubmitButtonProps = { label: string; isBusy: boolean; isDestructive?: boolean | undefined };

export function SubmitButton({ label, isBusy, isDestructive }: SubmitButtonProps): JSX.Element {
  return (
    <button
      class={isDestructive ? "primary destructive" : "primary"}
      aria-disabled={isBusy}
      onClick={(event) => isRepeatedClick(event) && event.preventDefault()}
    >
      {label}
    </button>
  );
}

interface FieldProps {
  label: string;
  name: string;
  placeholder?: string;
  defaultValue?: string;
  required?: boolean;
}

export function TextField({ label, ...input }: FieldProps): JSX.Element {
  return (
    <label class="field">
      {label}
      <input dir="auto" spellcheck={false} autocapitalize="off" {...input} />
    </label>
  );
}

/** Takes a name on each line. A name may hold any other separator, but no line break. */
export function LinesField({ label, ...input }: FieldProps): JSX.Element {
  return (
    <label class="field lines">
      {label}, one on each line
      <textarea rows={3} wrap="off" spellcheck={false} autocapitalize="off" {...input} />
    </label>
  );
}

/** A text field, or a choice if only the names `among` would be allowed. Unless it is required, it may be left empty. */
export function NameField({ among, ...field }: FieldProps & { among: string[] | undefined }): JSX.Element {
  if (among === undefined) return <TextField {...field} />;
  return (
    <label class="field">
      {field.label}
      <select name={field.name}>
        {!field.required && <option value="">{field.placeholder}</option>}
        {among.map((name) => (
          <option value={name}>{withCodes(name)}</option>
        ))}
      </select>
    </label>
  );
}

export function NumberField({ label, ...input }: FieldProps): JSX.Element {
  return (
    <label class="field">
      {label}
      <input type="number" min="0" step="any" {...input} />
    </label>
  );
}

/** Says whether it was created, because creating something that exists does not apply the form's settings. */
export function Created({ name, created }: { name: string; created: boolean }): JSX.Element {
  return (
    <p class={`notice ${created ? "good" : "warn"}`}>
      <Name of={name} /> {created ? "was created." : "exists already, and was left as it is."}
    </p>
  );
}
