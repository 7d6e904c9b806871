// @ts-check
// An editor on the protocol's own SDK. It also holds each message of the agent's against the SDK's schema.
// Arguments: the agent's program, the project.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { Readable, Writable } from "node:stream";
import { client, methods, ndJsonStream } from "@agentclientprotocol/sdk";
import { Ajv2020 } from "ajv/dist/2020.js";

/** @typedef {import("@agentclientprotocol/sdk").SessionUpdate} Update */
/** @typedef {import("@agentclientprotocol/sdk").ClientContext} Agent */
/** @typedef {{id?: number | string, method?: string, params?: unknown, result?: unknown}} Message */

const [tenon, cwd] = process.argv.slice(2);
const schema = createRequire(import.meta.url)("@agentclientprotocol/sdk/schema/v1/schema.json");
const ajv = new Ajv2020({ strict: false, validateFormats: false }).addSchema(schema, "acp");
const { session } = methods.agent;
/** @type {string[]} */
const faults = [];
let checked = 0;

/** @type {(method: string | undefined, isAnswer: boolean, value: unknown) => void} */
function check(method, isAnswer, value) {
  const isIt = (/** @type {string} */ name) =>
    schema.$defs[name]["x-method"] === method && name.endsWith("Response") === isAnswer;
  const name = Object.keys(schema.$defs).find(isIt);
  if (!name || !ajv.validate(`acp#/$defs/${name}`, value)) {
    faults.push(`${method}: ${ajv.errorsText()} in ${JSON.stringify(value)}`);
  }
  checked += 1;
}

/** @type {(see: (message: Message) => void) => TransformStream} */
const tap = (see) => new TransformStream({ transform: (message, next) => (see(message), next.enqueue(message)) });

/**
 * Runs one process of the agent, and allows whatever it asks.
 * @template T
 * @param {(agent: Agent, updates: Update[]) => Promise<T>} work
 * @returns {Promise<T>}
 */
async function withAgent(work) {
  const child = spawn(tenon, ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
  const lines = ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  /** @type {Map<Message["id"], string>} */
  const asked = new Map();
  const outgoing = tap(({ id, method }) => method && asked.set(id, method));
  const incoming = tap(({ id, method, params, result }) => check(method ?? asked.get(id), !method, params ?? result));
  outgoing.readable.pipeTo(lines.writable).catch(() => {});
  /** @type {Update[]} */
  const updates = [];
  const stream = { writable: outgoing.writable, readable: lines.readable.pipeThrough(incoming) };
  const value = await client({ name: "editor" })
    .onNotification(methods.client.session.update, ({ params, agent }) => {
      updates.push(params.update);
      if ("content" in params.update && JSON.stringify(params.update.content).includes("now-waiting")) {
        agent.notify(session.cancel, { sessionId: params.sessionId });
      }
    })
    .onRequest(methods.client.session.requestPermission, ({ params }) => {
      const optionId = params.options.find(({ kind }) => kind === "allow_once")?.optionId ?? "";
      return { outcome: { outcome: "selected", optionId } };
    })
    .connectWith(stream, async (agent) => {
      await agent.request(methods.agent.initialize, { protocolVersion: 1, clientCapabilities: {} });
      return work(agent, updates);
    });
  child.stdin.end();
  assert.deepEqual(await once(child, "exit"), [0, null]);
  return value;
}

/** @type {(agent: Agent, sessionId: string, text: string) => Promise<string>} */
const say = async (agent, sessionId, text) =>
  (await agent.request(session.prompt, { sessionId, prompt: [{ type: "text", text }] })).stopReason;

const sessionId = await withAgent(async (agent, updates) => {
  const mcpServers = [{ name: "tasks", command: tenon, args: ["mcp", "serve"], env: [] }];
  const { sessionId, modes } = await agent.request(session.new, { cwd, mcpServers });
  assert.equal(modes?.currentModeId, "ask");
  assert.equal(await say(agent, sessionId, "Write a note."), "end_turn");
  assert.match(JSON.stringify(updates), /"newText":"A note\.\\n"/);
  await agent.request(session.setMode, { sessionId, modeId: "sandbox" });
  assert.equal(await say(agent, sessionId, "Wait."), "cancelled");
  assert.equal(await say(agent, sessionId, "List the tasks."), "end_turn");
  assert.match(JSON.stringify(updates), /nextCursor/);
  return sessionId;
});

await withAgent(async (agent, updates) => {
  const { sessions } = await agent.request(session.list, { cwd });
  assert.deepEqual([sessions[0].sessionId, sessions[0].title], [sessionId, "Write a note."]);
  await agent.request(session.load, { sessionId, cwd, mcpServers: [] });
  assert.equal(await say(agent, sessionId, "/undo"), "end_turn");
  assert.equal(updates.filter((update) => update.sessionUpdate === "user_message_chunk").length, 3);
  await agent.request(session.close, { sessionId });
  await agent.request(session.resume, { sessionId, cwd });
});

assert.deepEqual(faults, []);
console.log(`${checked} messages agree with its schema`);
