"""A LangGraph tool loop that keeps each conversation in memory."""

from langchain_core.messages import SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from .tools import TOOLS

INSTRUCTIONS = SystemMessage(
    "You are a shop's support agent. Answer policy questions from the help articles only. "
    "Ask for the order number if you need it. Open a ticket for a damaged item."
)

model = ChatOpenAI(model="gpt-5.6-luna").bind_tools(TOOLS)


def call_model(state: MessagesState) -> dict:
    return {"messages": [model.invoke([INSTRUCTIONS, *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node("model", call_model)
builder.add_node("tools", ToolNode(TOOLS))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile(checkpointer=InMemorySaver())


def answer_message(message: str, thread_id: str = "default") -> str:
    state = graph.invoke({"messages": [("user", message)]}, {"configurable": {"thread_id": thread_id}})
    return state["messages"][-1].text
