"""An agent that keeps its memory in a folder, with the engine as a library and no proxy.

Set OPENAI_API_KEY, and OPENAI_BASE_URL unless your provider is OpenAI, and run this.
"""

import asyncio
import os

from openai import AsyncOpenAI

from memlane_memory import KeyedItem, Memory, OnnxEmbedder, Scope, Turn

MODEL = os.environ.get("MODEL", "gpt-6-luna")
RUNBOOK = {
    "deploys": "Deploys go out on Tuesdays, after the smoke tests have passed.",
    "backups": "The database is backed up every night at 02:00.",
}


async def answer(memory: Memory, model: AsyncOpenAI, scope: Scope, text: str) -> str:
    turn = Turn(text, shared=["runbook"])
    recalled = await memory.recall(scope, turn)
    completion = await model.chat.completions.create(
        model=MODEL,
        messages=[{"role": "user", "content": f"{recalled.block}\n\n{text}".strip()}],
        max_completion_tokens=200,
    )
    reply = completion.choices[0].message.content or ""
    await memory.remember(scope, turn, reply, recalled=recalled)
    return reply


async def main() -> None:
    user, runbook = Scope(user="ann"), Scope.shared("runbook")
    async with Memory("agent-memory", embedder=OnnxEmbedder("english")) as memory, AsyncOpenAI() as model:
        await memory.put_all([(runbook, KeyedItem(key=key, text=text)) for key, text in RUNBOOK.items()])
        await memory.flush(runbook)
        print(await answer(memory, model, user, "I work on the billing service."))
        print(await answer(memory, model, user, "When can I deploy my service?"))


if __name__ == "__main__":
    asyncio.run(main())
