"""A bot in a group chat. The group is the user, and each message's `name` says who spoke.

Start Memlane, set OPENAI_API_KEY for your provider, and run this.
"""

import os

from openai import OpenAI

from memlane_proxy.client import Client

URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8484/v1")
MODEL = os.environ.get("MODEL", "gpt-6-luna")
GROUP = "hiking-club"

chat = OpenAI(base_url=URL, default_headers={"X-Memory-User": GROUP}).chat.completions


def hear(speaker: str, text: str) -> None:
    reply = chat.create(
        model=MODEL, messages=[{"role": "user", "name": speaker, "content": text}], max_completion_tokens=200
    )
    print(f"{speaker}: {text}\nBot: {reply.choices[0].message.content}")


if __name__ == "__main__":
    hear("Odile", "I live in Tartu.")
    hear("Bram", "I live in Ghent.")
    hear("Odile", "Where does Bram live?")
    hear("Odile", "Where do I live?")

    with Client(GROUP, url=URL) as memory:
        memory.erase_speaker("Bram")  # He has left the club.
        print([(item.speaker, item.text) for item in memory.profile()])
