"""A support bot that knows each customer's record from the CRM, the company's handbook, and what they told it before.

Start Memlane, set OPENAI_API_KEY for your provider, and run this.
"""

import os

from openai import OpenAI

from memlane_memory import Policy
from memlane_proxy.client import Client

URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8484/v1")
MODEL = os.environ.get("MODEL", "gpt-6-luna")
CRM = {"c-1001": {"plan": "Gold", "city": "Leeds"}, "c-1002": {"plan": "Free", "city": "Graz"}}
HANDBOOK = {
    "refunds": "An order can be returned within 45 days of delivery, for a full refund.",
    "shipping": "Shipping is free on the Gold plan, and costs 4.90 on the others.",
    "hours": "The phone line is open from 8:00 to 18:00 on weekdays.",
}


def sync() -> None:
    """Run it as often as you like: what has not changed is left alone."""
    with Client(None, url=URL) as memory:
        memory.put_policy("support", Policy(instructions="Keep orders and open problems. Ignore hobbies."))
        handbook = memory.shared("handbook")
        handbook.put_all([{"key": key, "text": text} for key, text in HANDBOOK.items()])
        handbook.flush()
        synced = memory.put_all(
            [
                {"user": customer, "key": "plan", "text": f"Is on the {row['plan']} plan.", "metadata": row}
                for customer, row in CRM.items()
            ]
        )
        print(synced)


def ask(customer: str, text: str) -> str:
    headers = {"X-Memory-User": customer, "X-Memory-Policy": "support", "X-Memory-Shared": "handbook"}
    reply = OpenAI(base_url=URL).chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": text}], max_completion_tokens=200, extra_headers=headers
    )
    return reply.choices[0].message.content or ""


if __name__ == "__main__":
    sync()
    print(ask("c-1001", "The tent that I ordered came with a broken pole."))
    print(ask("c-1001", "How long do I have to return the tent?"))
