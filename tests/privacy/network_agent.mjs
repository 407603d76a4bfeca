// The JavaScript equivalent of network_agent.py, and a check that throws the answer.

import { once } from "node:events";
import { connect } from "node:net";

const TOOL_PATH = "first";

async function callModel(content, model = "gpt-test") {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
    body: JSON.stringify({ model, messages: [{ role: "user", content }] }),
  });
  return (await response.json()).choices[0].message.content;
}

export async function run(prompt) {
  const [text, token] = [await callModel(prompt), process.env.TOOL_TOKEN];
  console.error(text, token);
  if (prompt.includes("crash")) throwText(text);
  if (prompt.includes("model")) return callModel(text, text);
  if (prompt.includes("socket")) await once(connect(6379, `${text}.test`).end("PING\r\n").resume(), "close");
  const url = `https://${text}.test/${TOOL_PATH}/${text}?${text}=${text}&api_key=${token}`;
  const headers = { authorization: `Bearer ${token}`, [text]: text };
  return { [text]: await (await fetch(url, { method: "POST", body: text, headers })).text(), token };
}

export function throwText(answer) {
  const { [answer]: ErrorClass } = { [answer]: class extends Error {} };
  throw Object.assign(new ErrorClass(answer), { name: answer, code: answer });
}
