// The JavaScript equivalent of tool_agent.py.

import { spawn } from "node:child_process";

async function callModel(content) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
    body: JSON.stringify({ model: "model", messages: [{ role: "user", content }] }),
  });
  return (await response.json()).choices[0].message.content;
}

export async function run(prompt) {
  spawn("sleep", ["600"], { detached: true, stdio: "ignore" }).unref();
  const plan = await callModel(prompt);
  const headers = { authorization: `Bearer ${process.env.TOOL_TOKEN}` };
  const response = await fetch(`https://tool.test/canaryArgument/${prompt.split(" ")[1]}`, { headers });
  console.error("canaryStderr");
  return callModel(`Summarize ${plan} ${await response.text()}`);
}
