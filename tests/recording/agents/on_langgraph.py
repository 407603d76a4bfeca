"""A support agent on LangGraph, with no dependency on evallanes."""

import datetime
import uuid

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def refund(order: int, ticket: str) -> str:
    """Refund an order."""
    return f"Order {order} is refunded under ticket {ticket}."


model = ChatOpenAI(model="gpt-5-mini").bind_tools([refund])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([refund]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
compiled_graph = graph.compile()


def run(prompt: str) -> str:
    system_prompt = (
        f"You are a support agent. Today is {datetime.date.today():%A, %B %d, %Y}. The ticket is {uuid.uuid4()}."
    )
    return compiled_graph.invoke({"messages": [("system", system_prompt), ("user", prompt)]})["messages"][-1].content
