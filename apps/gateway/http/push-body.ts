/** Reads the body of a push. As for records, `data` is copied as text, and never parsed. */
import type { FastifyReply } from "fastify";
import type { StoredData } from "../../../packages/sdk/libraries/queue/served-queue.ts";
import { JsonText } from "../../../packages/sdk/model/data.ts";
import { textOf } from "../../../packages/wire/bytes.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { unknownField } from "../contract/validation.ts";
import { readBase64 } from "./append-body.ts";
import type { HttpContext } from "./context.ts";
import { JsonBody } from "./json-body.ts";
import { JSON_TYPE, mediaTypeOf } from "./media-types.ts";
import { readBody } from "./request-body.ts";

export interface PushFields {
  data: StoredData;
  key?: string;
  delayMs?: number;
}

/** Room for the largest data as base64. */
const MAX_PUSH_BYTES = 1.5 * MAX_DATA_BYTES;
const SMALL_BODY_BYTES = 4096;

export async function readPush({ scheduler }: HttpContext, reply: FastifyReply): Promise<PushFields> {
  const { raw, admitted } = reply.request;
  mediaTypeOf(raw, [JSON_TYPE]);
  const body = await readBody(reply, MAX_PUSH_BYTES);
  if (body.length > SMALL_BODY_BYTES) await scheduler().queueUp(admitted.identity.tenant ?? "");
  const json = new JsonBody(body);
  const push: Partial<PushFields> = {};
  for (const name of json.isEmpty ? [] : json.fields("")) {
    if (name === "data" || name === "dataBase64") {
      if (push.data !== undefined) throw invalid("body", "must have data or dataBase64, not both");
      push.data = name === "data" ? new JsonText(textOf(json.source(name))) : readBase64(json, name);
    } else if (name === "key") push.key = json.string(name);
    else if (name === "delayMs") push.delayMs = Number(textOf(json.source(name)));
    else throw unknownField("", name);
  }
  json.expectEnd();
  if (push.data === undefined) throw invalid("data", "is required");
  return push as PushFields;
}
