import type { FastifyInstance } from "fastify";
import { Type } from "typebox";
import { textOf } from "../../../../packages/wire/bytes.ts";
import { invalid } from "../../../../packages/wire/errors.ts";
import { MAX_AUX_BYTES } from "../../../../packages/wire/limits.ts";
import { BOOK_PATH } from "../../calls/call.ts";
import { CALLS, checkCall } from "../../calls/calls.ts";
import { REPLIES } from "../../contract/replies.ts";
import { NO_FIELDS, TEXT, unknownField } from "../../contract/schemas.ts";
import type { Context } from "../caller.ts";
import { JsonBody } from "../json-body.ts";
import { POSITION_HEADER } from "../problem.ts";
import { typedQuery } from "../query.ts";
import { JSON_TYPE, mediaTypeOf, readBody } from "../request-body.ts";
import type { JsonRoute } from "./calls.ts";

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
  body: { data: Type.Optional(Type.Unknown()), dataBase64: Type.Optional(TEXT) },
};

export function addAuxRoute(app: FastifyInstance, { service }: Context): void {
  app.put<{ Params: { seq: string } }>(
    AUX_ROUTE.path,
    { config: { needs: AUX_ROUTE.needs } },
    async (request, reply) => {
      const { token, query } = request.admitted;
      typedQuery(query, NO_FIELDS);
      mediaTypeOf(request.raw, [JSON_TYPE]);
      const value = valueIn(await readBody(reply, MAX_BODY_BYTES));
      const { seq } = request.params;
      const params = { ...request.params, ...value, seq: /^\d+$/.test(seq) ? Number(seq) : seq };
      const { result, position } = await service.call(token, checkCall("book.setAux", params));
      reply.header(POSITION_HEADER, position);
      return result;
    },
  );
}

/** As a record's data, it keeps its source text. */
function valueIn(body: Uint8Array): { value: string; binary: boolean } {
  const json = new JsonBody(body);
  const values: { value: string; binary: boolean }[] = [];
  json.eachField("", (name) => {
    if (name === "data") values.push({ value: textOf(json.source(name)), binary: false });
    else if (name === "dataBase64") values.push({ value: json.string(name), binary: true });
    else throw unknownField("", name);
  });
  if (!json.isEmpty) throw invalid("body", "must end after its object");
  if (values.length !== 1) throw invalid("body", "must have either data or dataBase64");
  return values[0]!;
}
