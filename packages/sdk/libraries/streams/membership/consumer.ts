/// <reference lib="esnext.disposable" preserve="true" />
import type { Abortable } from "../../../index.ts";
import { checkFields } from "../../../internal.ts";
import type { Control } from "./control.ts";
import { describe, type GroupDescription } from "./describe.ts";
import type { MemberOptions } from "./member.ts";
import { Members } from "./members.ts";

/** What the handles on groups and on processors share. Making one asks nothing of the server. */
export abstract class Consumer<Data> implements AsyncDisposable {
  readonly name: string;
  protected readonly control: Control<Data>;
  protected readonly members: Members;

  protected constructor(control: Control<Data>, options: MemberOptions) {
    this.name = control.name;
    this.control = control;
    this.members = new Members(control, options);
  }

  describe(options: Abortable = {}): Promise<GroupDescription> {
    return describe(this.control, options);
  }

  /** Stops this handle's members and forgets the cursors and any state. Members elsewhere fail with `not_found`. */
  async delete(options: Abortable = {}): Promise<void> {
    checkFields("options", options, ["signal"]);
    await this.close();
    await this.control.delete(options.signal);
  }

  /** Stops this handle's members, and resolves once they have committed and handed over. */
  close(): Promise<void> {
    return this.members.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
