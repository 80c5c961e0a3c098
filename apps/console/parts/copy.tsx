import type { JSX } from "preact";
import { useSession } from "../state/session.ts";

export function CopyButton({ text }: { text: () => string }): JSX.Element {
  const { notify } = useSession();

  /** `navigator.clipboard` is absent on a page that comes over plain HTTP from another machine. */
  function copy(): void {
    const fill = (event: ClipboardEvent): void => {
      event.clipboardData?.setData("text/plain", text());
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    if (isCopied) notify(<p class="notice good">Copied.</p>, "passing");
    else notify(<p class="notice warn">The browser did not allow that. Select the text, and copy it yourself.</p>);
  }

  return (
    <button type="button" onClick={copy}>
      Copy
    </button>
  );
}
