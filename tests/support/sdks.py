"""The official SDKs, each driven as a small agent that keeps its history in the SDK's own types."""

import anthropic
import openai
from google import genai
from google.genai import errors, types

from .agent import NO_MATCHES
from .apis.base import KEY, SCHEMA, TOOL
from .script import MODEL


class SdkAgent:
    """`step` makes one call, answers any tool calls, and returns (text, whether it called tools).

    Retries are left on, as users leave them.
    """

    def __init__(self, url, stream, prompt="Find the needle.", model=MODEL, tools=True, limit=1000):
        self.stream, self.model, self.tools, self.limit = stream, model, tools, limit
        self.client = self.connect(url)
        self.history = []
        self.say(prompt)

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def run(self, turns=30):
        """Step until the model stops calling tools, and return its last text."""
        for _ in range(turns):
            text, called = self.step()
            if not called:
                return text
        raise AssertionError(f"still calling tools after {turns} turns")


class OpenAIChat(SdkAgent):
    error = openai.APIStatusError

    def connect(self, url):
        http = openai.DefaultHttpxClient(trust_env=False, verify=False)
        return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http)

    def step(self):
        options = {"model": self.model, "messages": self.history, "max_tokens": self.limit}
        if self.tools:
            options["tools"] = [
                {"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}
            ]
        if self.stream:
            with self.client.chat.completions.stream(**options) as stream:
                assert all(event.chunk.choices for event in stream if event.type == "chunk")
                reply = stream.current_completion_snapshot
        else:
            reply = self.client.chat.completions.create(**options)
        message = reply.choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or []:
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": NO_MATCHES})
        return message.content, bool(message.tool_calls)


class OpenAIResponses(OpenAIChat):
    def read_stream(self, options):
        with self.client.responses.stream(**options) as stream:
            return stream.get_final_response()

    def step(self):
        options = {"model": self.model, "input": self.history, "max_output_tokens": self.limit}
        if self.tools:
            options["tools"] = [{"type": "function", "name": TOOL, "parameters": SCHEMA}]
        reply = (
            self.read_stream(options) if self.stream else self.client.responses.create(**options)
        )
        self.history += [
            item.model_dump(exclude_none=True, warnings=False) for item in reply.output
        ]
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            self.history.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": NO_MATCHES}
            )
        return reply.output_text, bool(calls)


class Anthropic(SdkAgent):
    error = anthropic.APIStatusError

    def connect(self, url):
        http = anthropic.DefaultHttpxClient(trust_env=False, verify=False)
        return anthropic.Anthropic(base_url=url, api_key=KEY, http_client=http)

    def step(self):
        options = {"model": self.model, "messages": self.history, "max_tokens": self.limit}
        if self.tools:
            options["tools"] = [{"name": TOOL, "input_schema": SCHEMA}]
        if self.stream:
            with self.client.messages.stream(**options) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.client.messages.create(**options)
        self.history.append({"role": "assistant", "content": reply.content})
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": NO_MATCHES}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if results:
            self.history.append({"role": "user", "content": results})
        return "".join(block.text for block in reply.content if block.type == "text"), bool(results)


class GoogleGenAI(SdkAgent):
    error = errors.APIError

    def connect(self, url):
        retries = types.HttpRetryOptions(attempts=3)
        options = types.HttpOptions(
            base_url=url, retry_options=retries, client_args={"trust_env": False}
        )
        return genai.Client(api_key=KEY, vertexai=False, http_options=options)

    def say(self, text):
        self.history.append(types.UserContent(text))
        return self

    def step(self):
        config = {"max_output_tokens": self.limit}
        if self.tools:
            config["tools"] = [{"function_declarations": [{"name": TOOL, "parameters": SCHEMA}]}]
        options = {"model": self.model, "contents": self.history, "config": config}
        if self.stream:
            chunks = list(self.client.models.generate_content_stream(**options))
        else:
            chunks = [self.client.models.generate_content(**options)]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        self.history.append(types.ModelContent(parts))
        results = [
            types.Part.from_function_response(name=TOOL, response={"output": NO_MATCHES})
            for part in parts
            if part.function_call
        ]
        if results:
            self.history.append(types.UserContent(results))
        return "".join(part.text or "" for part in parts), bool(results)
