import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { ErrorNotice } from "./loaded.tsx";
import { Name } from "./text.tsx";

interface FormProps {
  /** The label of the submit button. */
  action: string;
  /** Returns the notice to show. If it throws, the form shows the error and keeps what was typed. */
  submit: (fields: FormFields) => Promise<ComponentChildren>;
  children: ComponentChildren;
}

/** A form's values. An empty field is `undefined`, and so is left out of a request. */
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

  /** The field's number multiplied by `unit`, and rounded up. */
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

/** Says whether it was created, because creating something that exists does not apply the form's settings. */
export function Created({ name, created }: { name: string; created: boolean }): JSX.Element {
  return (
    <p class={`notice ${created ? "good" : "warn"}`}>
      <Name of={name} /> {created ? "was created." : "exists already, and was left as it is."}
    </p>
  );
}
