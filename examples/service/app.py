"""A support service. It streams a model's answer, looks up orders over HTTP, and remembers each conversation."""

import json
import os
from collections import defaultdict

import httpx
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel

INSTRUCTIONS = "You are a shop's support agent. Look up an order before you say anything about it."
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_order",
            "description": "Return an order's status and delivery date.",
            "parameters": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
        },
    }
]
MAX_MODEL_CALLS = 5

app = FastAPI()
model = AsyncOpenAI()
orders = httpx.AsyncClient(base_url=os.environ["ORDERS_URL"])
conversations = defaultdict(lambda: [{"role": "system", "content": INSTRUCTIONS}])


class ChatRequest(BaseModel):
    thread: str
    message: str


@app.get("/health")
def get_health():
    return {"status": "ok"}


@app.post("/chat")
def post_chat(request: ChatRequest):
    messages = conversations[request.thread]
    messages.append({"role": "user", "content": request.message})
    return StreamingResponse(stream_answer(messages), media_type="text/event-stream")


async def stream_answer(messages):
    for _ in range(MAX_MODEL_CALLS):
        async with model.chat.completions.stream(model="gpt-5.6-luna", messages=messages, tools=TOOLS) as stream:
            async for event in stream:
                if event.type == "content.delta":
                    yield f"data: {json.dumps({'delta': event.delta})}\n\n"
            reply = (await stream.get_final_completion()).choices[0].message
        if not reply.tool_calls:
            messages.append({"role": "assistant", "content": reply.content})
            yield "data: [DONE]\n\n"
            return
        calls = [
            {"id": call.id, "type": "function", "function": {"name": "get_order", "arguments": call.function.arguments}}
            for call in reply.tool_calls
        ]
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in reply.tool_calls:
            order = await orders.get(f"/orders/{int(json.loads(call.function.arguments)['id'])}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": order.text})
    yield f"event: error\ndata: no answer after {MAX_MODEL_CALLS} model calls\n\n"
