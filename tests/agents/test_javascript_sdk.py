"""A tool-using agent on the real Vercel AI SDK."""

import pytest
from support.network import MockNetwork
from support.node import add_ai_sdk
from support.provider import MockReply

AGENT = """
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, isStepCount, streamText, tool } from "ai";
import { z } from "zod";

const get_order = tool({
  inputSchema: z.object({ id: z.number() }),
  execute: async ({ id }: { id: number }) => (await fetch(`https://orders.test/orders/${id}`)).text(),
});

export async function run({ provider, isStreamed }: { provider: string; isStreamed: boolean }) {
  const model = provider === "openai" ? openai("gpt-test") : anthropic("claude-test");
  const options = { model, prompt: "Where is order 17?", tools: { get_order }, stopWhen: isStepCount(3) };
  return isStreamed ? streamText(options).textStream : (await generateText(options)).text;
}
"""


@pytest.mark.slow
def test_agent_is_recorded_and_replayed_on_each_provider(project, provider, tmp_path):
    add_ai_sdk(project)
    provider.reply = lambda call: "It shipped." if call.turn else MockReply(calls=[("get_order", {"id": 17})])
    project.write("src/agent.ts", AGENT)
    models = {"openai": "openai/gpt-test", "anthropic": "anthropic/claude-test"}
    agent = {"agent": "javascript", "function": "src/agent.ts:run", "isolation": "shared"}
    scenarios = [
        {
            "id": f"{name}-{is_streamed}".lower(),
            "prompt": None,
            "input": {"provider": name, "isStreamed": is_streamed},
            "candidates": [name],
            "expect": [{"tool_called": "get_order"}, {"equals": "It shipped."}],
        }
        for name in models
        for is_streamed in (False, True)
    ]
    project.write_suite(
        *scenarios, candidates=[{"id": name, "model": model, **agent} for name, model in models.items()]
    )
    network = MockNetwork(tmp_path)
    try:
        recorded = project.run("--record", env=network.env)
    finally:
        network.close()
    assert recorded.outcomes == ["pass"] * 4, recorded.output
    assert [request.path for request in network.requests] == ["/orders/17"] * 4
    replayed = project.run("--concurrency", 1, env=network.env | {"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None})
    assert replayed.outcomes == ["pass"] * 4, replayed.output
    assert len(provider.calls) == 8
