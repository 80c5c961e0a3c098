import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { ErrorNotice } from "./loaded.tsx";
import { Name } from "./text.tsx";

interface FormProps {
  /** The words on its button. */
  action: string;
  /** Gives what to tell the user. If it throws, what was typed stays. */
  submit: (fields: FormFields) => Promise<ComponentChildren>;
  children: ComponentChildren;
}

/** What was typed. An optional field that was left empty is undefined, and so is left out of a request. */
export class FormFields {
  private readonly data: FormData;

  constructor(form: HTMLFormElement) {
    this.data = new FormData(form);
  }

  all(name: string): string[] {
    return this.data.getAll(name) as string[];
  }

  text(name: string): string | undefined {
    return this.all(name)[0] || undefined;
  }

  /** The field is in units of `unit`. */
  whole(name: string, unit: number = 1): number | undefined {
    const text = this.text(name);
    return text === undefined ? undefined : Math.ceil(Number(text) * unit);
  }
}

export function Form({ action, submit, children }: FormProps): JSX.Element {
  const [state, setState] = useState<{ isBusy?: boolean; notice?: ComponentChildren; error?: unknown }>({});

  async function send(form: HTMLFormElement): Promise<void> {
    setState({ isBusy: true });
    try {
      setState({ notice: await submit(new FormFields(form)) });
      form.reset();
    } catch (error) {
      setState({ error });
    }
  }

  return (
    <form
      aria-label={action}
      autocomplete="off"
      onSubmit={(event) => {
        event.preventDefault();
        if (!state.isBusy) void send(event.currentTarget);
      }}
    >
      <div class="fields">
        {children}
        <button class="primary" aria-disabled={state.isBusy === true}>
          {action}
        </button>
      </div>
      <div role="status">{state.notice}</div>
      {state.error !== undefined && <ErrorNotice error={state.error} />}
    </form>
  );
}

interface FieldProps {
  label: string;
  name: string;
  placeholder?: string;
  required?: boolean;
}

export function TextField({ label, ...input }: FieldProps): JSX.Element {
  return (
    <label class="field">
      {label}
      <input dir="auto" spellcheck={false} {...input} />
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

/** Creating never changes what exists, and the user must not think that it did. */
export function Created({ name, created }: { name: string; created: boolean }): JSX.Element {
  return (
    <p class={`notice ${created ? "good" : "warn"}`}>
      <Name of={name} /> {created ? "was created." : "exists already, and was left as it is."}
    </p>
  );
}
