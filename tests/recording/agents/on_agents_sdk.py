"""A support agent on the OpenAI Agents SDK, with no dependency on evallanes."""

import datetime
import uuid

from agents import Agent, Runner, function_tool


@function_tool
def refund(order: int, ticket: str) -> str:
    """Refund an order."""
    return f"Order {order} is refunded under ticket {ticket}."


async def run(prompt: str) -> str:
    instructions = f"You are a support agent. Today is {datetime.date.today()}. The ticket is {uuid.uuid4()}."
    agent = Agent(name="Support", instructions=instructions, model="gpt-5-mini", tools=[refund])
    return (await Runner.run(agent, prompt)).final_output
