/** A button that changes something on the server. */
import type { ComponentChildren, JSX } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { hasCode, invalid } from "../../../packages/wire/errors.ts";
import { useSession } from "../state/session.ts";
import { isRepeatedClick, useSubmission } from "../state/submission.ts";
import { FormFields, SubmitButton } from "./form.tsx";
import { ErrorNotice } from "./loaded.tsx";
import { Name } from "./text.tsx";

interface ActionProps {
  label: string;
  /** What it acts on, for screen readers, where several buttons have the same label. */
  subject?: string;
  /** Sends the request, and returns a sentence that says what was done. Every polled view then loads again. */
  run: (fields: FormFields) => Promise<ComponentChildren>;
  /** With this, a dialog asks first. */
  ask?: Question;
  /** The dialog's text and fields. */
  children?: ComponentChildren;
}

interface Question {
  /** It names the thing, as in "Delete the book orders?". */
  title: ComponentChildren;
  /** The label of the button that goes ahead, such as "Delete book". */
  confirm: string;
  /** Makes the buttons red. */
  isDestructive?: boolean;
  /** A name that must be typed to go ahead. */
  typed?: string;
}

/** It sends one request however often it is clicked. */
export function Action({ label, subject, run, ask, children }: ActionProps): JSX.Element {
  const { notify } = useSession();
  const { isBusy, start } = useSubmission();
  const [isAsking, setIsAsking] = useState(false);

  async function perform(fields: FormFields): Promise<void> {
    notify(undefined);
    const done = await run(fields);
    notify(<p class="notice good">{done}</p>, "passing");
  }

  function press(event: MouseEvent): void {
    if (isRepeatedClick(event)) return;
    if (ask !== undefined) setIsAsking(true);
    else start(() => perform(new FormFields()).catch((error: unknown) => notify(<ErrorNotice error={error} />)));
  }

  return (
    <>
      <button
        type="button"
        class={ask?.isDestructive ? "destructive" : undefined}
        aria-label={subject === undefined ? undefined : `${label} ${subject}`}
        aria-haspopup={ask && "dialog"}
        aria-disabled={isBusy}
        onClick={press}
      >
        {label}
      </button>
      {isAsking && ask !== undefined && (
        <Dialog {...ask} perform={perform} onClose={() => setIsAsking(false)}>
          {children}
        </Dialog>
      )}
    </>
  );
}

interface DialogProps extends Question {
  perform: (fields: FormFields) => Promise<void>;
  onClose: () => void;
  children: ComponentChildren;
}

function Dialog({ title, confirm, isDestructive, typed, perform, onClose, children }: DialogProps): JSX.Element {
  const { notify } = useSession();
  const { isBusy, error, start } = useSubmission();
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const cancel = useRef<HTMLButtonElement>(null);
  useLayoutEffect(() => {
    dialog.current!.showModal();
    // The browser would start on a checkbox, where Enter goes ahead.
    if (dialog.current!.querySelector(".field") === null) cancel.current!.focus();
  }, []);

  async function send(fields: FormFields): Promise<void> {
    if (typed !== undefined && fields.text("typed") !== typed.trim())
      throw invalid("the name that you typed", "does not match");
    try {
      await perform(fields);
      dialog.current?.close();
    } catch (thrown) {
      // If the change was made, the refresh may remove this dialog along with its row.
      if (dialog.current?.open && !hasCode(thrown, "outcome_unknown", "not_found")) throw thrown;
      dialog.current?.close();
      notify(<ErrorNotice error={thrown} />);
    }
  }

  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={onClose}>
      <form
        autocomplete="off"
        onSubmit={(event) => {
          event.preventDefault();
          start(() => send(new FormFields(event.currentTarget)));
        }}
      >
        <h2 id={titleId}>{title}</h2>
        {children}
        {typed !== undefined && (
          <label class="field">
            <span>
              Type <Name of={typed} /> to confirm
            </span>
            <input name="typed" spellcheck={false} autocapitalize="off" required />
          </label>
        )}
        {error !== undefined && <ErrorNotice error={error} />}
        <div class="actions">
          <button ref={cancel} type="button" onClick={(event) => isRepeatedClick(event) || dialog.current!.close()}>
            {isBusy ? "Close" : "Cancel"}
          </button>
          <SubmitButton label={confirm} isBusy={isBusy} isDestructive={isDestructive} />
        </div>
      </form>
    </dialog>
  );
}
