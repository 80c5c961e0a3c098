/** Draws users' text so that it reads in the order in which it is stored, and hides nothing. It still copies exactly. */
import type { ComponentChildren } from "preact";

/** Characters that reorder text or have no glyph. The joiners are left alone, since emoji and some scripts need them. */
const INVISIBLE = String.raw`(?![\n\r\t])[\p{Cc}\p{Bidi_Control}\u00ad\u200b\u2028\u2029\u2060\ufeff]`;
const RTL_LETTER = String.raw`(?=\p{L})[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]`;
const RTL_PHRASE = String.raw`${RTL_LETTER}(?:[\p{M}\u200c\u200d]| ?${RTL_LETTER})*`;
const IN_TEXT = new RegExp(String.raw`(${INVISIBLE})\1*|(${RTL_PHRASE})`, "gu");
const IN_NAME = new RegExp(String.raw`${IN_TEXT.source}|^\p{Zs}+|\p{Zs}+$`, "gu");
/** Up to 4,000 characters, ending with a line if one ends there. */
const BLOCK = /.{1,4000}$|.{0,3999}\n|.{4000}/gsu;

/**
 * For an element of the class "stored", which lays out every character left to right. Only a phrase in a right-to-left
 * script runs its own way. In a name, spaces at either end are marked too.
 */
export function storedText(text: string, kind: "name" | "text"): ComponentChildren[] {
  if (kind === "name") return marked(text, IN_NAME);
  if (text.search(IN_TEXT) < 0) return [text];
  // A browser takes minutes to lay out a megabyte of such text as one paragraph.
  const blocks = text.match(BLOCK)!.map((block) => marked(block, IN_TEXT));
  return blocks.length === 1 ? blocks : blocks.map((block) => <span class="stored block">{block}</span>);
}

function marked(text: string, pattern: RegExp): ComponentChildren[] {
  const parts: ComponentChildren[] = [];
  let end = 0;
  for (const { 0: found, 1: invisible, 2: phrase, index } of text.matchAll(pattern)) {
    parts.push(text.slice(end, index));
    end = index + found.length;
    if (phrase !== undefined) parts.push(<bdi>{found}</bdi>);
    else if (invisible === undefined) parts.push(<span class="space">{found}</span>);
    else {
      parts.push(
        <span class="invisible" data-code={found.length === 1 ? codeOf(found) : `${codeOf(found)} ×${found.length}`}>
          {found}
        </span>,
      );
    }
  }
  parts.push(text.slice(end));
  return parts;
}

/** For where there can be no markup, such as the title of the tab. */
export function withCodes(text: string): string {
  return text.replace(new RegExp(INVISIBLE, "gu"), (found) => `<${codeOf(found)}>`);
}

function codeOf(character: string): string {
  return `U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}
