"""A support agent for many customers. Each signs in with a JWT, and only a supervisor can approve a refund.

To try it in this folder, install AgentKit with its langgraph extra, and PyJWT. Set AGENTKIT_MODEL and its key, then:

    export SUPPORT_JWT_SECRET=$(openssl rand -hex 32)
    agentkit dev support:app

From another terminal with the same secret, ask as a customer, and approve as a supervisor:

    CUSTOMER=$(python support.py customer-1) SUPERVISOR=$(python support.py supervisor-1 supervisor)
    AGENTKIT_API_TOKEN=$CUSTOMER agentkit invoke 'Please refund order A-100.' --session refund
    curl 'localhost:8000/api/interrupts?all_owners=true' -H "Authorization: Bearer $SUPERVISOR"
    AGENTKIT_OPERATOR_TOKEN=$SUPERVISOR agentkit invoke '{"resume": {"interrupt_id": "ITS ID", "value": true}}' \\
      --session refund --owner customer-1

It signs its own tokens with a shared secret. docs/chat-product.md shows how to check those of an identity provider.
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import jwt
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import BaseTool, tool
from litestar import Request

from agentkit import AgentError, Caller, DurableAgentServer, InvocationContext
from agentkit.langgraph import chat_model, memory_tools, run_turn

SECRET = os.environ["SUPPORT_JWT_SECRET"]
PROMPT = "You help a shop's customers with their orders. Look an order up before you refund it."
ORDERS = {"customer-1": {"A-100": 40, "A-101": 15}, "customer-2": {"B-200": 90}}
"""What each customer has paid for each order."""


async def authenticate(request: Request[Any, Any, Any]) -> Caller:
    """Each customer is an owner, and so sees nobody else's conversations."""
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    try:
        claims = jwt.decode(token, SECRET, algorithms=["HS256"], options={"require": ["exp", "sub"]})
    except jwt.InvalidTokenError:
        raise AgentError("UNAUTHENTICATED", "Sign in again.", 401) from None
    return Caller(claims["sub"], operator=claims.get("role") == "supervisor")


app = DurableAgentServer(authenticate=authenticate, conversations=True, session_retention_days=365)


@app.recover
@app.invoke
async def invoke(input: Any, context: InvocationContext) -> dict[str, Any]:
    agent = create_agent(
        chat_model(),
        [*shop_tools(context.owner), *memory_tools(context, "")],
        system_prompt=PROMPT,
        middleware=[HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")],
    )
    # A customer can send only their own words, and cannot answer the approval.
    return await run_turn(agent, input, context, trusted=False, approver="operator")


def shop_tools(customer: str) -> list[BaseTool]:
    """The customer is fixed here, so nothing that the model says can reach another's orders."""
    orders = ORDERS.get(customer, {})

    @tool
    def list_orders() -> str:
        """List the customer's orders, with what was paid for each."""
        return json.dumps(orders)

    @tool
    async def refund(order: str, amount: float) -> str:
        """Pay some or all of an order back."""
        if not 0 < amount <= orders.get(order, 0):
            return "The customer has no such order, or did not pay that much."
        await pay(customer, order, amount)
        return f"Refunded {amount:g} for {order}."

    return [list_orders, refund]


async def pay(customer: str, order: str, amount: float) -> None:
    """Stands for a payment provider, which takes its time to answer."""
    with Path("refunds.jsonl").open("a") as ledger:
        print(json.dumps({"customer": customer, "order": order, "amount": amount}), file=ledger)
    await asyncio.sleep(float(os.environ.get("SUPPORT_PAYMENT_SECONDS", "1")))


def sign_in(name: str, role: str = "customer") -> str:
    """Stands for your identity provider."""
    return jwt.encode({"sub": name, "role": role, "exp": time.time() + 3600}, SECRET)


if __name__ == "__main__":
    print(sign_in(*sys.argv[1:]))
