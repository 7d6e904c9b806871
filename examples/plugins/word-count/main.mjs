// @ts-check
// Tenon starts this for each call, writes the request to its input, and reads one Result from its output.

import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { json } from "node:stream/consumers";

/** @typedef {{tool_name: string, input: Record<string, unknown>, cwd: string}} Request */
/** @typedef {{ok: true, output: object} | {ok: false, error: {code: string, message: string}}} Result */

/**
 * @param {Request} request
 * @returns {Promise<Result>}
 */
async function wordCount({ input, cwd }) {
  if (typeof input.path !== "string") {
    return { ok: false, error: { code: "invalid_input", message: "Give `path` as a string" } };
  }
  try {
    const text = await readFile(resolve(cwd, input.path), "utf8");
    const lines = text.match(/[^\n]*\n|[^\n]+/g)?.length ?? 0;
    return { ok: true, output: { lines, words: text.match(/\S+/g)?.length ?? 0 } };
  } catch (error) {
    return { ok: false, error: { code: "read_failed", message: String(error) } };
  }
}

console.log(JSON.stringify(await wordCount(/** @type {Request} */ (await json(process.stdin)))));
