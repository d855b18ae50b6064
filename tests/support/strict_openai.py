"""A loopback server for Chat Completions and Responses that refuses what real ones refuse.

A policy plays the model, as in `strict_api`. It sees each request in the shape of the Messages API.
"""

import itertools
import json
import threading

import pydantic
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import response_input_param as items
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from support.strict_api import Refused, Request, _Handler, _Server

ITEMS = {
    None: items.EasyInputMessageParam,
    "message": items.ResponseOutputMessageParam,
    "reasoning": items.ResponseReasoningItemParam,
    "function_call": items.ResponseFunctionToolCallParam,
    "function_call_output": items.FunctionCallOutput,
}


def need(condition, complaint):
    if not condition:
        raise Refused(complaint)


def fits(value, shape):
    """Check the fields against the SDK's own type."""
    need(value.keys() <= shape.__annotations__.keys(), f"unknown parameter in {list(value)}")


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class StrictOpenAi:
    def __init__(self, policy, *, field="reasoning_content", window=10**7, images=True, sloppy=False):
        """A sloppy server reports no usage, and gives calls one index, and one id or none."""
        self.policy, self.field, self.window, self.images, self.sloppy = policy, field, window, images, sloppy
        self.requests, self.bodies, self.refusals = [], [], []
        self.thoughts, self.ids = {}, itertools.count(1)  # what must come back with each call
        self.server = _Server(("127.0.0.1", 0), Handler)
        self.server.api, self.url = self, f"http://127.0.0.1:{self.server.server_port}/v1"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def admit_chat(self, body):
        fits(body, CompletionCreateParamsStreaming)
        owed, seen = [], []
        for message in body["messages"]:
            need(message.keys() <= {"role", "content", "tool_calls", "tool_call_id", self.field}, "an unknown field")
            if message["role"] == "tool":
                need(owed and owed.pop(0) == message["tool_call_id"], "a result without its call")
                need(isinstance(message["content"], str), "a tool's message takes only text")
                continue
            need(not owed, "a call without its result")
            owed = [call["id"] for call in message.get("tool_calls", ())]
            seen += owed
            need(all(seen) and len(set(seen)) == len(seen), "ids must be unique")
            if (thought := message.get(self.field)) and not self.sloppy:
                need(thought in self.thoughts.values(), "reasoning that is not this server's")
            if owed and "deepseek" in body["model"]:
                need("reasoning_content" in message, "`reasoning_content` must be passed back")
        need(not owed, "a call without its result")
        return [m for m in body["messages"] if m["role"] != "system"]

    def admit_responses(self, body):
        fits(body, ResponseCreateParamsStreaming)
        need(body["store"] is False and body["include"] == ["reasoning.encrypted_content"], "it is not stateless")
        owed, messages, reasoning = [], [], None
        for item in body["input"]:
            fits(item, shape := ITEMS[kind := item.get("type")])
            pydantic.TypeAdapter(shape).validate_python(item)
            if kind == "reasoning":
                need(self.thoughts.get(reasoning := item["id"]) == item["encrypted_content"], "it cannot be decrypted")
            elif "id" in item:
                need(reasoning == "rs_" + item["id"].split("_")[1], "an item without its required reasoning item")
            if kind == "function_call":
                owed.append(item["call_id"])
            elif kind == "function_call_output":
                need(owed and owed.pop(0) == item["call_id"], "no tool call found for the output")
            if kind == "function_call_output" or item.get("role") == "user":
                messages.append({"role": "user", "content": item.get("output") or item["content"]})
            elif messages[-1]["role"] == "user":
                messages.append({"role": "assistant", "content": ""})
        need(not owed, "no tool output found for a function call")
        return messages

    def chat(self, reply, n):
        thought = f"thought {n} at {self.url}"
        deltas = [{self.field: part} for part in halves(thought)]
        if self.field == "reasoning_details":
            kind = {"type": "reasoning.text", "index": 0}
            deltas = [{self.field: [kind | {"text": part}]} for part in halves(thought)]
            deltas.append({self.field: [kind | {"signature": f"signed {n}"}]})
            thought = [kind | {"text": thought, "signature": f"signed {n}"}]
        self.thoughts[n] = thought
        for index, block in enumerate(reply.blocks):
            if block["type"] == "text":
                deltas += [{"content": part} for part in halves(block["text"])]
                continue
            first, rest = halves(json.dumps(block["input"]))
            id, index = ("call_repeated" if index < 2 else None, 0) if self.sloppy else (f"call_{n:04}{index}", index)
            deltas.append(
                {"tool_calls": [{"index": index, "id": id, "function": {"name": "ipython", "arguments": first}}]}
            )
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
        yield from ({"choices": [{"delta": delta}]} for delta in deltas)
        endings = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
        yield {"choices": [{"delta": {}, "finish_reason": endings[reply.stop]}]}
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 600}}
        yield {"choices": [], "usage": None if self.sloppy else usage}

    def responses(self, reply, n):
        self.thoughts[f"rs_{n}"] = f"sealed {n}"
        output = [{"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"sealed {n}"}]
        for index, block in enumerate(reply.blocks):
            if block["type"] == "text":
                yield {"type": "response.output_text.delta", "delta": block["text"]}
                content = [{"type": "output_text", "text": block["text"], "annotations": []}]
                output.append({"type": "message", "id": f"msg_{n}", "content": content, "phase": "final_answer"})
            else:
                call = {"call_id": f"call_{n:04}{index}", "name": "ipython", "arguments": json.dumps(block["input"])}
                output.append({"type": "function_call", "id": f"fc_{n}_{index}", **call})
        yield from ({"type": "response.output_item.done", "item": item} for item in output)
        yield {"type": "response.in_progress"}
        reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop)
        usage = {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 600}}
        response = {"usage": usage, "incomplete_details": reason and {"reason": reason}}
        yield {"type": "response.incomplete" if reason else "response.completed", "response": response}


class Handler(_Handler):
    def refuse(self, status, message, code=None, headers=None):
        self.send_json(status, {"error": {"message": message, "code": code}}, headers)

    def do_POST(self):
        api, raw = self.server.api, self.rfile.read(int(self.headers["content-length"]))
        body, chat = json.loads(raw), {"/v1/chat/completions": True, "/v1/responses": False}[self.path]
        if b'"image_url"' in raw and not api.images:
            return self.refuse(500, "image input is not supported - hint: you may need to provide the mmproj")
        if len(raw) // 4 + body.get("max_tokens", 0) > api.window:
            return self.refuse(400, f"This model's maximum context length is {api.window} tokens.")
        try:
            messages = api.admit_chat(body) if chat else api.admit_responses(body)
        except (Refused, pydantic.ValidationError) as refusal:
            api.refusals.append(str(refusal))
            return self.refuse(400, str(refusal))
        headers = {name.lower(): value for name, value in self.headers.items()}
        api.requests.append(request := Request(body | {"messages": messages}, headers, len(raw), 0))
        api.bodies.append(raw.decode())
        reply = api.policy(request)
        if reply.status != 200:
            return self.refuse(reply.status, reply.error, reply.headers.get("code"), reply.headers)
        events = list((api.chat if chat else api.responses)(reply, next(api.ids)))
        if reply.cut:
            error = {"code": "server_error", "message": "it broke"}
            failed = {"error": error} if chat else {"type": "response.failed", "response": {"error": error}}
            events[-2:] = [failed] if reply.cut == "error" else []
        payload = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n" * (not reply.cut)
        self.send(200, payload.encode(), "text/event-stream", {}, missing=reply.cut == "drop")
