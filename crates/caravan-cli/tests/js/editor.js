// `caravan acp` under the official SDK's client. All that it sends is checked against the schema.

import assert from "node:assert/strict";
import fs from "node:fs";
import { Readable, Writable } from "node:stream";
import { afterEach, beforeEach, test } from "node:test";
import { pathToFileURL } from "node:url";
import { client, ndJsonStream } from "@agentclientprotocol/sdk";
import Ajv from "ajv/dist/2020.js";
import { call, gate, say, World } from "./support.js";

const SCHEMA = new URL(
  "node_modules/@agentclientprotocol/sdk/schema/v1/schema.json",
  import.meta.url,
);
const PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

const { $defs } = JSON.parse(fs.readFileSync(SCHEMA));
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema({ $defs }, "acp");

/** The SDK itself forgives a bad field by dropping it. */
function conforms(method, ending, value) {
  const isIt = (name) => $defs[name]["x-method"] === method && ending.test(name);
  const validate = ajv.getSchema(`acp#/$defs/${Object.keys($defs).find(isIt)}`);
  assert.ok(validate(value), `${JSON.stringify(value)}: ${ajv.errorsText(validate.errors)}`);
}

let world, sent;

beforeEach(async () => {
  world = await World.create();
  sent = [];
});

afterEach(async () => {
  await world.close();
  for (const { method, params } of sent.filter((message) => message.method)) {
    conforms(method, /(Request|Notification)$/, params);
  }
});

/** Starts the agent. `decide` answers its permission requests. */
async function start(decide) {
  const child = world.caravan("acp");
  const wire = ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  const tap = new TransformStream({
    transform(message, onward) {
      sent.push(message);
      onward.enqueue(message);
    },
  });
  const { agent } = client({ name: "test" })
    .onRequest("session/request_permission", ({ params }) => decide(params))
    .onNotification("session/update", () => {})
    .connect({ writable: wire.writable, readable: wire.readable.pipeThrough(tap) });
  async function ask(method, params) {
    const result = await agent.request(method, params);
    conforms(method, /Response$/, sent.findLast((message) => message.result).result);
    return result;
  }
  const hello = await ask("initialize", { protocolVersion: 1, clientCapabilities: {} });
  assert.equal(hello.protocolVersion, 1);
  const prompt = async (sessionId, text, ...more) =>
    (await ask("session/prompt", { sessionId, prompt: [{ type: "text", text }, ...more] }))
      .stopReason;
  return { child, agent, ask, prompt };
}

const place = (mcpServers = []) => ({ cwd: world.workspace, mcpServers });
const updates = (kind) =>
  sent.map(({ params }) => params?.update).filter((update) => update?.sessionUpdate === kind);
const texts = (kind) => updates(kind).map(({ content }) => content.text);
const pick = (options, kind) => ({
  outcome: { outcome: "selected", optionId: options.find((one) => one.kind === kind).optionId },
});

test("a task is done with tools, approvals and diffs, then loaded anew and undone", async () => {
  world.write("my notes.txt", "one\ntwo\n");
  const asked = [];
  const { child, ask, prompt } = await start(({ toolCall, options }) => {
    asked.push(toolCall);
    return pick(options, asked.length === 1 ? "allow_once" : "reject_once");
  });
  const { sessionId, modes } = await ask("session/new", place());
  assert.equal(modes.currentModeId, "sandbox");
  await ask("session/set_mode", { sessionId, modeId: "ask" });
  world.replies = [
    call("read_file", { path: "my notes.txt" }),
    call("patch", { path: "my notes.txt", old: "two", new: "2" }),
    call("bash", { command: "touch refused" }),
    say("It is ", "a digit now."),
  ];
  const path = world.path("my notes.txt");
  const mention = { type: "resource_link", name: "notes", uri: pathToFileURL(path).href };
  const selection = { type: "resource", resource: { uri: "untitled:1", text: "unsaved words" } };
  const picture = { type: "image", mimeType: "image/png", data: PNG };
  assert.equal(await prompt(sessionId, "Use digits in", mention, selection, picture), "end_turn");

  assert.equal(world.read("my notes.txt"), "one\n2\n");
  assert.equal(world.read("refused"), null);
  for (const part of [`Use digits in ${path}`, "unsaved words", PNG]) {
    assert.ok(world.asked.text.includes(part), part);
  }
  const diff = { type: "diff", path, oldText: "one\ntwo\n", newText: "one\n2\n" };
  const calls = updates("tool_call");
  const ends = () => updates("tool_call_update").filter(({ content }) => content);
  const statuses = () => ends().map(({ status }) => status);
  assert.deepEqual(
    calls.map(({ kind }) => kind),
    ["read", "edit", "execute"],
  );
  assert.deepEqual([asked[0].toolCallId, asked[0].content[0]], [calls[1].toolCallId, diff]);
  assert.deepEqual(statuses(), ["completed", "completed", "failed"]);
  assert.deepEqual(ends()[1].content[0], diff);
  assert.deepEqual(texts("agent_message_chunk").slice(-2), ["It is ", "a digit now."]);
  assert.equal(updates("usage_update").at(-1).size, 128_000);

  child.stdin.end();
  assert.deepEqual(await child.exited, [0, null]);
  const earlier = sent.splice(0);
  const again = await start();
  const { sessions } = await again.ask("session/list", { cwd: world.workspace });
  assert.equal(sessions[0].sessionId, sessionId);
  await again.ask("session/load", { sessionId, ...place() });
  assert.match(texts("user_message_chunk").join(), /^Use digits in/);
  assert.equal(texts("agent_message_chunk")[0], "It is a digit now.");
  assert.deepEqual(statuses(), ["completed", "completed", "failed"]);
  assert.equal(await again.prompt(sessionId, "/undo"), "end_turn");
  assert.equal(world.read("my notes.txt"), "one\ntwo\n");
  assert.equal(await again.prompt(sessionId, "/redo"), "end_turn");
  assert.notEqual(world.read("my notes.txt"), "one\ntwo\n");
  sent.push(...earlier);
});

test("a prompt is cancelled while it asks or streams, and the session goes on", async () => {
  const { agent, ask, prompt } = await start(async ({ sessionId }) => {
    await agent.notify("session/cancel", { sessionId });
    return { outcome: { outcome: "cancelled" } };
  });
  const { sessionId } = await ask("session/new", place());
  await ask("session/set_mode", { sessionId, modeId: "ask" });
  world.replies = [call("bash", { command: "touch made" })];
  assert.equal(await prompt(sessionId, "Make it"), "cancelled");
  assert.equal(updates("tool_call_update").at(-1).status, "failed");
  assert.equal(world.read("made"), null);

  world.replies = [say("Well", gate().opened)];
  const held = prompt(sessionId, "Think");
  while (!texts("agent_message_chunk").includes("Well")) await ask("session/list", {});
  await assert.rejects(prompt(sessionId, "Meanwhile"), /a prompt is running/);
  await agent.notify("session/cancel", { sessionId });
  assert.equal(await held, "cancelled");

  world.replies = [401];
  await assert.rejects(prompt(sessionId, "Lost words"), { data: { code: "ERR_AUTH" } });
  world.replies = [say("Nearly."), call("finish", { summary: "All done." })];
  assert.equal(await prompt(sessionId, "/agent Finish up"), "end_turn");
  assert.equal(texts("agent_message_chunk").at(-1).trim(), "All done.");
  assert.doesNotMatch(world.asked.text, /Lost words|\/agent/);
});

test("the editor's MCP servers lend their tools, and end with the session", async () => {
  world.write("../outside/fact.txt", "the answer is 42");
  const { ask, prompt } = await start(({ options }) => pick(options, "allow_once"));
  const server = {
    name: "files",
    command: "/bin/sh",
    args: ["-c", 'echo $$ > pid; exec mcp-server-filesystem "$FOLDER"'],
    env: [{ name: "FOLDER", value: world.path("../outside") }],
  };
  fs.appendFileSync(world.path("../home/.caravan/config.toml"), "plugin_wait_seconds = 120\n");
  const { sessionId } = await ask("session/new", place([server]));
  const path = world.path("../outside/fact.txt");
  world.replies = [call("files_read_text_file", { path }), say("42")];
  assert.equal(await prompt(sessionId, "Look it up"), "end_turn");
  assert.match(world.asked.text, /the answer is 42/);
  await ask("session/close", { sessionId });
  assert.throws(() => process.kill(Number(world.read("pid")), 0), { code: "ESRCH" });
});
