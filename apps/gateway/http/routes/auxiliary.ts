import type { FastifyInstance, FastifyReply } from "fastify";
import { Type } from "typebox";
import { textOf } from "../../../../packages/wire/bytes.ts";
import { invalid } from "../../../../packages/wire/errors.ts";
import { MAX_AUX_BYTES } from "../../../../packages/wire/limits.ts";
import { BOOK_PATH } from "../../calls/call.ts";
import { CALLS, checkCall } from "../../calls/calls.ts";
import { REPLIES } from "../../contract/replies.ts";
import { NO_FIELDS, optional, TEXT } from "../../contract/schemas.ts";
import { unknownField } from "../../contract/validation.ts";
import type { HttpContext } from "../context.ts";
import { JsonBody } from "../json-body.ts";
import { JSON_TYPE, mediaTypeOf } from "../media-types.ts";
import { POSITION_HEADER } from "../problem.ts";
import { readBody } from "../request-body.ts";
import { addJsonRoute, type JsonRoute } from "./json-route.ts";

/** Room for the largest value in base64. */
const MAX_BODY_BYTES = 2 * MAX_AUX_BYTES;

export const AUX_ROUTE: JsonRoute = {
  method: "PUT",
  path: `${BOOK_PATH}/records/:seq/aux/:name`,
  id: "book.setAux",
  summary: "Give a record an auxiliary value, which may be lost at any time",
  reply: REPLIES.nothing,
  query: NO_FIELDS,
  needs: CALLS["book.setAux"].needs,
  body: { data: optional(Type.Unknown()), dataBase64: optional(TEXT) },
};

export function addAuxRoute(app: FastifyInstance, context: HttpContext): void {
  const answer = async (params: Record<string, unknown>, reply: FastifyReply): Promise<object> => {
    const seq = /^\d+$/.test(String(params.seq)) ? Number(params.seq) : params.seq;
    const call = checkCall("book.setAux", { ...params, seq });
    const { result, position } = await context.service.call(reply.request.admitted.token, call);
    reply.header(POSITION_HEADER, position);
    return result;
  };
  addJsonRoute(app, context, AUX_ROUTE, answer, readValue);
}

/** A JSON value is stored as its source text, as a record's data is, so it is never parsed. */
async function readValue(reply: FastifyReply): Promise<object> {
  mediaTypeOf(reply.request.raw, [JSON_TYPE]);
  const json = new JsonBody(await readBody(reply, MAX_BODY_BYTES));
  const values: { value: string; binary: boolean }[] = [];
  for (const name of json.fields("")) {
    if (name === "data") values.push({ value: textOf(json.source(name)), binary: false });
    else if (name === "dataBase64") values.push({ value: json.string(name), binary: true });
    else throw unknownField("", name);
  }
  if (!json.isEmpty) throw invalid("body", "must end after its object");
  if (values.length !== 1) throw invalid("body", "must have either data or dataBase64");
  return values[0]!;
}
