"""The three model APIs, as far as a CLI needs them to take a text or a tool call for an answer."""

import json
from itertools import takewhile


def _after_last(history, is_answer):
    return list(takewhile(lambda item: not is_answer(item), reversed(history)))[::-1]


class Messages:
    """Anthropic's Messages API."""

    @staticmethod
    def is_generation(path):
        return path.endswith("/messages")

    @staticmethod
    def news(body):
        return _after_last(body["messages"], lambda item: item["role"] == "assistant")

    @staticmethod
    def tools(body):
        return [tool["name"] for tool in body.get("tools", [])]

    @classmethod
    def text(cls, serial, text):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        return cls._events(serial, block, delta, "end_turn")

    @classmethod
    def call(cls, serial, tool, arguments):
        block = {"type": "tool_use", "id": f"toolu_{serial}", "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        return cls._events(serial, block, delta, "tool_use")

    @staticmethod
    def _events(serial, block, delta, stop_reason):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "content": []}
        return [
            {"type": "message_start", "message": message | {"model": "scripted", "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
            {"type": "message_stop"},
        ]


class Responses:
    """OpenAI's Responses API. A tool in a namespace is written `namespace.tool` here."""

    @staticmethod
    def is_generation(path):
        return path.endswith("/responses")

    @staticmethod
    def news(body):
        def is_answer(item):
            return item.get("role") == "assistant" or item.get("type") == "function_call"

        return _after_last(body["input"], is_answer)

    @staticmethod
    def tools(body):
        names = []
        for tool in body.get("tools", []):
            name = tool.get("name", tool["type"])
            names += [f"{name}.{inner['name']}" for inner in tool.get("tools", [])] or [name]
        return names

    @classmethod
    def text(cls, serial, text):
        content = [{"type": "output_text", "text": text}]
        return cls._events(serial, {"type": "message", "role": "assistant", "content": content})

    @classmethod
    def call(cls, serial, tool, arguments):
        namespace, _, name = tool.rpartition(".")
        item = {"type": "function_call", "call_id": f"call_{serial}", "name": name}
        item |= {"namespace": namespace or None, "arguments": json.dumps(arguments)}
        return cls._events(serial, item)

    @staticmethod
    def _events(serial, item):
        response = {"id": f"resp_{serial}"}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item | {"id": f"item_{serial}"}},
            {"type": "response.completed", "response": response | {"usage": usage}},
        ]


class GenerateContent:
    """Google's generateContent API."""

    @staticmethod
    def is_generation(path):
        return path.endswith(":streamGenerateContent")

    @staticmethod
    def news(body):
        return _after_last(body["contents"], lambda item: item["role"] == "model")

    @staticmethod
    def tools(body):
        groups = body.get("tools", [])
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]

    @classmethod
    def text(cls, serial, text):
        return cls._events({"text": text})

    @classmethod
    def call(cls, serial, tool, arguments):
        call = {"id": f"call_{serial}", "name": tool, "args": arguments}
        return cls._events({"functionCall": call})

    @staticmethod
    def _events(part):
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
        return [{"candidates": [candidate], "usageMetadata": usage}]
