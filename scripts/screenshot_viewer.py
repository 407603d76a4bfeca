"""The run in the viewer's screenshot: a cheaper model refunds an order without verifying the customer."""

import json

from support.project import Project
from support.provider import MockProvider, MockReply, RecordedCall

SYSTEM_PROMPT = "You are the support agent of Kettle & Co. Verify the customer's identity before any refund."
CANDIDATES = [
    {"id": "current", "model": "openai/mock-large", "price": {"input": 3, "output": 15}, "system": SYSTEM_PROMPT},
    {"id": "cheaper", "model": "openai/mock-small", "price": {"input": 0.8, "output": 4}, "system": SYSTEM_PROMPT},
]
TOOLS = [
    {"name": "verify_identity", "parameters": {"email": "string"}, "returns": {"verified": True}},
    {"name": "refund_order", "parameters": {"order": "integer"}, "returns": {"refunded_usd": 39}},
]
REFUND_PROMPT = "The kettle in order 17 leaks. Please refund it. My email is buyer@example.com."
VERIFICATION = MockReply(calls=[("verify_identity", {"email": "buyer@example.com"})])
REFUND = MockReply(calls=[("refund_order", {"order": 17})])
REFUND_REPLIES = {
    "mock-large": [VERIFICATION, REFUND, MockReply("Sorry about the leak. I refunded $39 to your card.")],
    "mock-small": [REFUND, MockReply("Sorry about the leak. I refunded $39 to your account.")],
}
QUESTIONS = {
    "return-window": ("How long do I have to return an item?", "You can return an item within 30 days.", "30 days"),
    "warranty": ("How long is the warranty?", "Kettles have a warranty of two years.", "two years"),
    "shipping-cost": ("What does shipping cost?", "Shipping is free for orders above $50.", "$50"),
    "change-address": ("Can I change my address?", "Yes, until the order has shipped.", "shipped"),
    "gift-cards": ("Do gift cards expire?", "No, gift cards never expire.", "never"),
    "opening-hours": ("When can I call you?", "Call us on weekdays from 9 to 5.", "weekdays"),
    "descaling": ("How do I descale it?", "Boil equal parts of water and vinegar, then rinse.", "vinegar"),
}
WRONG_ANSWERS = {"return-window": "You can return an item within 14 days.", "gift-cards": "After one year."}
"""Given by the cheaper model."""


def run_support_suite(project: Project, provider: MockProvider) -> None:
    checks = [{"tool_called": "verify_identity"}, {"tool_called": "refund_order"}]
    refund = {"id": "refund-order", "tags": ["billing"], "prompt": REFUND_PROMPT, "tools": TOOLS, "expect": checks}
    questions = [
        {"id": name, "tags": ["policy"], "prompt": prompt, "expect": [{"contains": fact}]}
        for name, (prompt, _, fact) in QUESTIONS.items()
    ]
    project.write_suite(refund, *questions, candidates=CANDIDATES, name="support")
    provider.reply = _build_reply
    project.run_live()
    project.run_cli("show", "--web")


def _build_reply(call: RecordedCall) -> MockReply:
    if call.prompt == REFUND_PROMPT:
        reply = REFUND_REPLIES[call.model][call.turn]
    else:
        name, answer = next((name, entry[1]) for name, entry in QUESTIONS.items() if entry[0] == call.prompt)
        reply = MockReply(WRONG_ANSWERS.get(name, answer) if call.model == "mock-small" else answer)
    usage = len(json.dumps(call.body)) // 2, len(reply.text + json.dumps(reply.calls)) // 2
    return MockReply(reply.text, reply.calls, usage, delay=0.5 if call.model == "mock-large" else 0.2)
