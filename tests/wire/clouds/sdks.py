"""The clouds' official SDKs as small agents, with made-up credentials."""

import functools
import json

import anthropic
import boto3
import openai
from botocore.exceptions import ClientError
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

from tests.support import KEY, NO_MATCHES
from tests.support.apis import CHAT, CONVERSE
from tests.support.sdks import Anthropic, GoogleGenAI, OpenAIChat, SdkAgent

CLIENT_KEY, CLIENT_SECRET = "MADEUPCLIENTKEY", "made-up-client-secret"


@functools.cache
def _session():
    return boto3.Session()  # botocore reads its service model once for each


def bedrock_client(url, access_key=CLIENT_KEY, **options):
    return _session().client(
        "bedrock-runtime",
        endpoint_url=url,
        region_name="eu-west-1",
        aws_access_key_id=access_key,
        aws_secret_access_key=CLIENT_SECRET,
        **options,
    )


class Boto3Converse(SdkAgent):
    error, upstream = ClientError, "signed"

    def connect(self, url):
        return bedrock_client(url)

    def say(self, text):
        self.history.append(CONVERSE.user(text))
        return self

    def step(self):
        body = CONVERSE.request(
            self.model, "Be brief.", self.history, self.tools, self.limit, False
        )
        if self.stream:
            events = self.client.converse_stream(modelId=self.model, **body)["stream"]
            blocks, _ = CONVERSE.join(pair for event in events for pair in event.items())
        else:
            blocks = self.client.converse(modelId=self.model, **body)["output"]["message"][
                "content"
            ]
        self.history.append({"role": "assistant", "content": blocks})
        results = [
            {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": NO_MATCHES}]}}
            for block in blocks
            if (use := block.get("toolUse"))
        ]
        if results:
            self.history.append({"role": "user", "content": results})
        return "".join(block.get("text", "") for block in blocks), bool(results)


def invoke_stream(client, model, body):
    reply = client.invoke_model_with_response_stream(modelId=model, body=json.dumps(body))
    return (json.loads(event["chunk"]["bytes"]) for event in reply["body"])


class AnthropicBedrock(Anthropic):
    upstream = "signed"

    def connect(self, url):
        return anthropic.AnthropicBedrock(
            base_url=url,
            aws_region="eu-west-1",
            aws_access_key=CLIENT_KEY,
            aws_secret_key=CLIENT_SECRET,
        )


class AnthropicVertex(Anthropic):
    upstream = "vertex"

    def connect(self, url):
        return anthropic.AnthropicVertex(
            base_url=f"{url}/v1", region="us-east5", project_id="example", access_token=KEY
        )


class GoogleVertex(GoogleGenAI):
    upstream = "vertex"

    def connect(self, url):
        return genai.Client(
            vertexai=True,
            project="example",
            location="global",
            credentials=Credentials(KEY),
            http_options=types.HttpOptions(base_url=url),
        )


class AzureOpenAI(OpenAIChat):
    upstream = "azure"

    def connect(self, url):
        return openai.AzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="2024-10-21")

    def step(self):
        if not self.stream:
            return super().step()
        # Not the parent's: it insists on choices in every chunk, and Azure's first has none.
        body = {
            "messages": self.history,
            "tools": CHAT.request("", "", [], True, 0, False)["tools"],
        }
        with self.client.chat.completions.stream(model=self.model, **body) as stream:
            message = stream.get_final_completion().choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or []:
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": NO_MATCHES})
        return message.content, bool(message.tool_calls)
