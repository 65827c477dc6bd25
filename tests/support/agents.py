"""A coding agent's side of a session, in each wire format, against the scripted provider."""

import itertools
import json
from dataclasses import dataclass, field

from tests.support.proxy import Client

FORMATS = ("messages", "responses", "chat")
_PATHS = {"messages": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}
_ids = itertools.count(1)


def run(command, result="", exit=0, note=""):
    """A step that runs a shell command."""
    return {"tool": "Bash", "arguments": {"command": command}, "result": result, "exit": exit, "note": note}


SHOP, BLOG = "/home/dev/shop", "/home/dev/blog"
TAKEN = "Error response from daemon: Bind for 0.0.0.0:5432 failed: port 5432 is already allocated"
UP = run("docker compose up", f"Creating network\n{TAKEN}", 1)
UP_ELSEWHERE = run("PGPORT=5544 docker compose up", "db started", note="Another port should do.")
BOOK = {"tool": "book", "arguments": {"place": "Trattoria Gufo"}, "result": "Table 12 is reserved under Quillon"}


@dataclass
class Agent:
    """It speaks as Claude Code, Codex or Cline does. With no directory it is an ordinary program that has tools."""

    proxy: Client
    format: str = "messages"
    directory: str | None = SHOP
    named: dict = field(default_factory=dict)
    """The X-Memory headers."""
    history: list = field(default_factory=list)
    sent: list = field(default_factory=list)
    """Each request as the provider got it."""
    responses: list = field(default_factory=list)

    def turn(self, text, *steps, reply="Done."):
        """Has the provider make the steps' calls one by one, and then reply. With no reply, the loop is interrupted."""
        if self.format == "responses" and self.directory and not self.history:
            context = f"<environment_context>\n  <cwd>{self.directory}</cwd>\n</environment_context>"
            self.history.append({"role": "user", "content": context})
        self.history.append({"role": "user", "content": text})

        for step in steps:
            self.step(step)
        if reply:
            self.send(reply)
            self.history.append({"role": "assistant", "content": reply})
        return self

    def step(self, step):
        call_id = f"call_{next(_ids)}"
        output, quoted = self._call(call_id, step)
        self.send(output)
        self.history += [*quoted, self._result(call_id, step)]

    def send(self, output):
        self.proxy.upstream.reply = output
        body = {"model": "m", "tools": [], "input" if self.format == "responses" else "messages": self.history}
        if self.format == "messages":
            body["max_tokens"] = 100
            if self.directory:
                body["system"] = f"You are Claude Code.\n - Primary working directory: {self.directory}\n"
        elif self.format == "chat" and self.directory:
            system = f"You are Cline.\n\nCurrent Working Directory: {self.directory}\n"
            body["messages"] = [{"role": "system", "content": system}, *self.history]

        self.responses.append(self.proxy.request("POST", _PATHS[self.format], body, **self.named).raise_for_status())
        self.sent.append(self.proxy.upstream.last)
        self.proxy.upstream.reply = "Noted."

    @property
    def messages(self):
        """The messages of each request, as the provider got them."""
        return [request.body.get("input") or request.body["messages"] for request in self.sent]

    @property
    def added(self):
        """All that memory put into the last request."""
        return "\n".join(self.sent[-1].blocks)

    @property
    def fix(self):
        """What memory put into the last request's last message."""
        last = json.dumps(self.messages[-1][-1], ensure_ascii=False)
        return self.sent[-1].block if "<memlane>" in last else ""

    def _call(self, call_id, step):
        """Returns what the provider answers, and the messages by which the agent quotes that."""
        name, arguments, note = step["tool"], step["arguments"], step.get("note")
        if self.format == "messages":
            content = [{"type": "text", "text": note}] if note else []
            content.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
            return content, [{"role": "assistant", "content": content}]
        if self.format == "responses":
            said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": note}]}
            call = {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
            items = [said, call] if note else [call]
            return items, items
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        message = {"role": "assistant", "content": note or None, "tool_calls": [call]}
        return message, [message]

    def _result(self, call_id, step):
        text, status = step["result"], step.get("exit", 0)
        is_command = step["tool"] == "Bash"
        if self.format == "messages":
            content = f"Exit code {status}\n{text}" if status and is_command else text
            result = {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": bool(status)}
            return {"role": "user", "content": [result]}
        if self.format == "responses":
            output = f"Wall time: 0.1 seconds\nProcess exited with code {status}\nOutput:\n{text}"
            return {"type": "function_call_output", "call_id": call_id, "output": output if is_command else text}
        return {"role": "tool", "tool_call_id": call_id, "content": text}


def learn_the_fix(proxy, format="messages", directory=SHOP):
    steps = run("ls", "compose.yml"), UP, run("lsof -i :5432", "postgres 812"), UP_ELSEWHERE
    Agent(proxy, format, directory).turn("Start the stack", *steps, reply="It is running.")
    proxy.flush()


def given(proxy, text, directory=SHOP, format="messages"):
    proxy.flush()
    return Agent(proxy, format, directory, {"mode": "read"}).turn(text).added


def message_with(proxy, words):
    return next(each for each in proxy.export() if each["record"] == "message" and words in each["content"])
