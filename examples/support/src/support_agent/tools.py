"""The agent's tools: retrieval, the orders API and the ticket database."""

import httpx
from langchain_core.tools import tool

from .database import insert_ticket
from .knowledge import index
from .settings import ORDERS_API_KEY, ORDERS_URL

orders_api = httpx.Client(base_url=ORDERS_URL, headers={"Authorization": f"Bearer {ORDERS_API_KEY}"})


@tool
def search_articles(query: str) -> str:
    """Return the help article that best matches the query."""
    return index.similarity_search(query, k=1)[0].page_content


@tool
def get_order(order_id: int) -> dict:
    """Return an order's item, status and delivery day."""
    return orders_api.get(f"/orders/{order_id}").raise_for_status().json()


@tool
def refund_order(order_id: int) -> dict:
    """Refund an order in full."""
    return orders_api.post("/refunds", json={"order_id": order_id}).raise_for_status().json()


@tool
def open_ticket(order_id: int, summary: str) -> dict:
    """Escalate a problem with an order to the support team."""
    return {"ticket_id": insert_ticket(order_id, summary)}


TOOLS = [search_articles, get_order, refund_order, open_ticket]
