// A worker's main loop. Requests arrive on descriptor 3 and responses leave on descriptor 4, one JSON line each.

import { AsyncLocalStorage } from "node:async_hooks";
import { enableCompileCache } from "node:module";
import { Socket } from "node:net";
import { describeError } from "./errors.mjs";

enableCompileCache();
const role = process.argv.splice(2)[0];
const { jobs } = await import(`./${role}.mjs`);
const requests = new Socket({ fd: 3, readable: true, writable: false }).setEncoding("utf8");
const responses = new Socket({ fd: 4, readable: false, writable: true });
const currentId = new AsyncLocalStorage();
const pendingIds = new Set();

function sendResponse(id, response) {
  const line = JSON.stringify({ id, ...response });
  if (!pendingIds.delete(id)) return;
  // Responses that are ready together share one write.
  if (!responses.writableCorked) {
    responses.cork();
    process.nextTick(() => responses.uncork());
  }
  responses.write(`${line}\n`);
}

function runJob([job, jobArguments, id]) {
  pendingIds.add(id);
  currentId.run(id, async () => {
    try {
      sendResponse(id, { value: (await jobs[job](jobArguments)) ?? null });
    } catch (error) {
      sendResponse(id, describeError(error));
    }
  });
}

// An uncaught error would end the user's own process, so it fails the job that caused it, else every running job.
process.on("uncaughtException", (error) => {
  const id = currentId.getStore();
  for (const failedId of pendingIds.has(id) ? [id] : [...pendingIds]) sendResponse(failedId, describeError(error));
});

let partialLine = "";
requests.on("data", (chunk) => {
  const lines = chunk.split("\n");
  lines[0] = partialLine + lines[0];
  partialLine = lines.pop();
  for (const line of lines) runJob(JSON.parse(line));
});
requests.on("close", () => process.kill(0, "SIGKILL")); // The harness has exited.
