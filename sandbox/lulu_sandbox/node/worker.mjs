// The JavaScript worker: load one plugin, describe its tools, and answer calls side by side.

import fs from "node:fs";
import modules from "node:module";
import os from "node:os";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { CallerLine, takeAnswer } from "./caller.mjs";
import { currentCall, receive, send } from "./channel.mjs";
import { installGate, ownPlaces } from "./gate.mjs";
import { convert, image } from "./results.mjs";
import { installTunnel } from "./tunnel.mjs";

const DECLARED = ["name", "description", "input_schema", "permissions", "read_only", "timeout"];
const SELF_EXPLAINING = [
  ...["ENOENT", "EEXIST", "EISDIR", "ENOTDIR", "ERR_MODULE_NOT_FOUND"],
  ...["TypeError", "RangeError", "ReferenceError", "SyntaxError"],
];

let plan;
let tools;
const running = new Map(); // An AbortController for each call, by its id.

receive((message) => {
  if (!plan) load((plan = message));
  else if ("answered" in message) takeAnswer(message);
  else if ("cancel" in message) running.get(message.cancel)?.abort();
  else currentCall.run(message.id, answer, message);
});

async function load() {
  Object.assign(process.env, plan.variables);
  if (plan.home) {
    os.homedir = () => plan.home; // HOME is for the programs that the plugin starts.
    modules.syncBuiltinESMExports();
  }
  if (plan.gate) installGate(plan.root, plan.gate);
  if (plan.tunnel) installTunnel(plan.tunnel);
  try {
    skipOuterPackages([plan.root, ...plan.sources]);
    if (plan.packages) usePackages(plan.packages);
    const module = await import(pathToFileURL(plan.entry));
    tools = [module.default ?? []].flat();
    if (!tools.length || tools.some((tool) => typeof tool !== "object" || !Object.keys(tool ?? {}).length)) {
      const form = "export default { name, description, input_schema, execute }";
      return send({ type: "failed", content: `${plan.entry}: it gives no tool. Write: ${form}` });
    }
    send({ type: "loaded", tools: tools.map(describe), permissions: module.permissions });
  } catch (error) {
    // Node tells the place of a syntax error only when nothing catches it. The host reads it from stderr.
    if (error instanceof SyntaxError && !ownPlaces(error.stack, plan.root).length) throw error;
    send({ type: "failed", content: explain(error), ...evidence(error) });
  }
}

// `require` would try every node_modules above the plugin's code, and another plugin may be allowed to write one.
function skipOuterPackages(folders) {
  const isOwn = (place) => folders.some((top) => `${place}/`.startsWith(`${top}/`));
  const usual = modules._nodeModulePaths;
  modules._nodeModulePaths = (from) => (isOwn(from) ? usual(from).filter(isOwn) : usual(from));
}

function usePackages(folder) {
  if (!modules.register) throw new Error("a package.json needs Node.js 20.6 or later");
  modules.register("./packages.mjs", import.meta.url, { data: pathToFileURL(folder + "/").href });
}

// A tool's declaration, which the host validates. `keys` lets the host recognise a misspelt attribute.
function describe(tool) {
  const declared = Object.fromEntries(DECLARED.map((key) => [key, tool[key]]));
  return { ...declared, runnable: typeof tool.execute === "function", keys: Object.keys(tool) };
}

async function answer(call) {
  const line = new CallerLine(call.id);
  running.set(call.id, new AbortController());
  const reply = await run(call, line, running.get(call.id).signal);
  running.delete(call.id);
  line.flush();
  // What a call printed must be in the pipe before its answer, to be logged with it.
  for (const stream of [process.stdout, process.stderr]) {
    if (stream.writableLength) await new Promise((resolve) => stream.write("", resolve));
  }
  send({ ...reply, id: call.id });
}

async function run({ tool: name, input, config }, { reportProgress, askUser }, signal) {
  try {
    const tool = tools.find((each) => each.name === name);
    if (!tool) return { type: "error", content: `The plugin no longer gives ${name}.` };
    const given = { ...plan.config, ...config, image, reportProgress, askUser };
    // `signal` is not enumerable, so that the config can still be turned into JSON.
    const value = await tool.execute(input, Object.defineProperty(given, "signal", { value: signal }));
    return { type: "ok", ...convert(value) };
  } catch (error) {
    console.error(error); // For the log.
    return { type: "error", content: explain(error), ...evidence(error) };
  }
}

// One line: the deepest place in the plugin's own files, and the cause.
function explain(error) {
  const [place] = [...ownPlaces(error?.stack, plan.root), ...failedImport(error)];
  const cause = error?.cause?.message ? ` (${error.cause.message})` : "";
  return `${place ? place + ": " : ""}${error}${cause}`;
}

// What helps the host to tell whether a refusal caused the error, as in failures.py.
function evidence(error) {
  const chain = [error];
  for (const each of chain) if (chain.length < 20) chain.push(...[each?.cause, each?.errors].flat().filter(Boolean));
  const traceback = chain.map((each) => String(each?.message).slice(0, 2000)).join("\n");
  const plain = (each) => SELF_EXPLAINING.includes(each?.code ?? each?.name);
  return { traceback, explains_itself: chain.every(plain) };
}

// Node names the file with an import that it cannot find, but not the line.
function failedImport(error) {
  const [, wanted, file] = /^Cannot find \w+ '(.*)' imported from (.*)/.exec(error?.message) ?? [];
  if (!file?.startsWith(plan.root) || !fs.existsSync(file)) return [];
  const lines = fs.readFileSync(file, "utf8").split("\n");
  const index = lines.findIndex((line) => /\b(import|from)\b/.test(line) && line.includes(path.basename(wanted)));
  return index < 0 ? [] : [`${file}:${index + 1}`];
}
