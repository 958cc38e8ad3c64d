"""The official SDKs' request types, as plain data that `validation.py` checks requests against.

Importing the SDKs takes seconds, so this runs as a script once for each set of their versions, and
its output is kept in .cache. The output maps a type's name to a node. A node is a list:

    ["any"] ["null"] ["str"] ["int"] ["float"] ["bool"] ["one_of", values] ["ref", name]
    ["list", node] ["map", node] ["union", nodes] ["object", {field: node}, required fields]
"""

import collections.abc
import fcntl
import functools
import hashlib
import json
import re
import subprocess
import sys
import types
import typing
from importlib.metadata import version
from pathlib import Path
from typing import NotRequired, Required

SDKS = ("anthropic", "openai", "google-genai", "botocore")
CACHE = Path(__file__).parents[2] / ".cache/sdk-types"
SCALARS = {str: "str", bytes: "str", int: "int", float: "float", bool: "bool", type(None): "null"}
ANY = ["any"]

# Fields that providers accept although the SDKs lack them, as recorded traffic shows: the
# names of the types, as a pattern, and the fields, or "*" for any.
# Chat has those of the compatible hosts too.
ALSO_ACCEPTED = {
    "messages|hosted-messages": "temperature top_p top_k output_format",
    r"anthropic.*CacheControlEphemeralParam": "scope",  # from Claude Code, to Anthropic's own host
    "responses": "client_metadata",
    r"openai.*(EasyInputMessageParam|input_\w*param.Message)": "id",
    r"openai.*beta_response_.*|.*EasyInput.*": "internal_chat_message_metadata_passthrough",
    r"openai.*CustomToolCallParam": "status",
    "chat": "reasoning thinking usage provider models reasoning_format",
    r"openai.*chat_completion_(\w*message|content_part|function_tool)\w*_param.*": "*",
}
# Fields that the SDKs require and providers do not.
ALSO_OPTIONAL = {
    r"openai.*FunctionToolParam": "strict parameters",
    r"openai.*ImageGenerationCall": "result status",
    r"openai.*ResponseInputImageParam": "detail",
    r"openai.*ResponseOutputMessageParam": "id status",
    r"openai.*ResponseOutputTextParam": "annotations logprobs",
}


@functools.cache
def load():
    key = Path(__file__).read_bytes() + " ".join(map(version, SDKS)).encode()
    file = CACHE / f"{hashlib.sha256(key).hexdigest()[:16]}.json"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the other test workers wait for the first
        if not file.exists():
            file.write_bytes(subprocess.check_output([sys.executable, "-P", __file__]))
    return json.loads(file.read_bytes())


class Converter:
    def __init__(self):
        self.nodes = {}

    def ref(self, name, build):
        if name not in self.nodes:
            self.nodes[name] = None  # types may be recursive
            self.nodes[name] = build()
        return ["ref", name]

    def annotation(self, hint):
        import pydantic
        from typing_extensions import is_typeddict

        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Annotated, Required, NotRequired):
            return self.annotation(arguments[0])
        if origin is typing.Literal:
            return ["one_of", list(arguments)]
        if origin in (typing.Union, types.UnionType):
            return ["union", [self.annotation(each) for each in arguments]]
        if origin in (dict, collections.abc.Mapping):
            return ["map", self.annotation(arguments[1])]
        if origin is not None and origin.__name__.startswith(("list", "Iterable", "Sequence")):
            return ["list", self.annotation(arguments[0])]
        if hasattr(hint, "__value__"):  # a type alias
            return self.annotation(hint.__value__)
        if origin is not None or hint in (object, typing.Any) or not isinstance(hint, type):
            return ANY if origin is None else ["str"]  # a path or file, which is sent as text
        name = f"{hint.__module__}.{hint.__qualname__}"
        if is_typeddict(hint):
            return self.ref(name, lambda: self.typed_dict(hint))
        if name.startswith("google.genai.types.") and issubclass(hint, pydantic.BaseModel):
            return self.ref(name, lambda: self.proto_message(hint))
        if issubclass(hint, pydantic.BaseModel):  # a reply's block passed back; its TypedDict is
            return ["union", []]  # in the same union
        if hasattr(hint, "__members__"):  # Gemini's enums, which it takes in either case
            values = [member.value for member in hint]
            return ["one_of", values + [value.lower() for value in values]]
        return [SCALARS.get(hint, "str" if issubclass(hint, str) else "any")]

    def typed_dict(self, cls):
        from typing_extensions import get_type_hints

        fields, required = {}, []
        for name, hint in get_type_hints(cls, include_extras=True).items():
            marker = typing.get_origin(hint)
            if marker is Required or (marker is not NotRequired and name in cls.__required_keys__):
                required.append(name.rstrip("_"))
            fields[name.rstrip("_")] = self.annotation(hint)  # `from_` is sent as "from"
        return ["object", fields, required] if fields else ["map", ANY]

    def proto_message(self, cls):
        fields = {}
        for name, field in cls.model_fields.items():
            fields[name] = fields[field.alias or name] = self.annotation(field.annotation)
        return ["object", fields, []]

    def aws_shape(self, shape):
        if shape.type_name == "structure":
            return ANY if shape.is_document_type else self.ref(shape.name, lambda: self._aws(shape))
        if shape.type_name == "list":
            return ["list", self.aws_shape(shape.member)]
        if shape.type_name == "map":
            return ["map", self.aws_shape(shape.value)]
        if getattr(shape, "enum", None):
            return ["one_of", shape.enum]
        names = {"integer": "int", "long": "int", "float": "float", "double": "float"}
        return [(names | {"boolean": "bool"}).get(shape.type_name, "str")]

    def _aws(self, shape):
        in_body = {n: m for n, m in shape.members.items() if "location" not in m.serialization}
        fields = {name: self.aws_shape(member) for name, member in in_body.items()}
        return ["object", fields, [name for name in shape.required_members if name in fields]]

    def request(self, name, node, add=None, drop=(), optional=()):
        """Name a request type, with the ways in which the wire differs from the SDK's arguments."""
        _, fields, required = self.nodes[node[1]] if node[0] == "ref" else node
        fields = {key: value for key, value in fields.items() if key not in drop} | (add or {})
        required = [key for key in required if key in fields and key not in optional]
        self.nodes[name] = ["object", fields, required]
        return self.nodes[name]

    def form(self, name, node):
        """A multipart request, whose fields are all text or files."""
        _, fields, required = self.nodes[node[1]]
        self.nodes[name] = ["object", dict.fromkeys([*fields, "stream"], ANY), required]


def convert_all():
    import botocore.session
    from anthropic.types.beta import message_count_tokens_params, message_create_params
    from google.genai import types as genai
    from google.genai._gaos.types import interactions
    from openai.types import image_edit_params, image_generate_params
    from openai.types.audio import transcription_create_params
    from openai.types.beta import response_create_params
    from openai.types.beta.responses import input_token_count_params
    from openai.types.chat import completion_create_params

    converter = Converter()
    of, request = converter.annotation, converter.request
    stream, in_headers = {"stream": ["bool"]}, ("betas", "user_profile_id", "workspace_id")

    messages = of(message_create_params.MessageCreateParamsBase)
    messages = request("messages", messages, stream, in_headers)
    hosted = {"anthropic_version": ["str"], "anthropic_beta": of(list[str])}
    request("hosted-messages", messages, hosted, optional=["model"])
    counting = of(message_count_tokens_params.MessageCountTokensParams)
    request("count-messages", counting, drop=in_headers)

    chat = request("chat", of(completion_create_params.CompletionCreateParamsBase), stream)
    request("azure", chat, optional=["model"])
    request("responses", of(response_create_params.ResponseCreateParamsBase), stream, in_headers)
    request("count-responses", of(input_token_count_params.InputTokenCountParams), drop=in_headers)
    request("image", of(image_generate_params.ImageGenerateParamsBase), stream)
    request("image-edit", of(image_edit_params.ImageEditParamsBase), stream)
    converter.form("image-form", of(image_edit_params.ImageEditParamsBase))
    converter.form(
        "transcription-form", of(transcription_create_params.TranscriptionCreateParamsBase)
    )

    class Gemini(genai._common.BaseModel):
        """The SDK has a type for each part of the request, but none for the whole."""

        model: str
        contents: list[genai.Content]
        system_instruction: genai.Content
        tools: list[genai.Tool] | genai.Tool
        tool_config: genai.ToolConfig
        generation_config: genai.GenerationConfig
        safety_settings: list[genai.SafetySetting]
        cached_content: str
        continuation_token: str
        service_tier: str
        model_armor_config: dict[str, str]
        labels: dict[str, str]

    gemini = request("gemini", converter.proto_message(Gemini))
    inner = ["object", gemini[1] | {"session_id": ["str"]}, ["contents"]]
    wrapper = dict.fromkeys(["model", "project", "user_prompt_id", "enabled_credit_types"], ANY)
    request("code-assist", ["object", wrapper | {"request": inner}, ["model", "request"]])
    agent = {"agent": ["str"], "agent_config": ANY}
    request("interactions", of(interactions.CreateModelInteractionParam), agent, optional=["model"])

    bedrock = botocore.session.get_session().get_service_model("bedrock-runtime")
    request("converse", converter.aws_shape(bedrock.operation_model("ConverseStream").input_shape))
    return converter.nodes


def loosen(nodes):
    for name, (kind, *details) in nodes.items():
        for pattern, fields in ALSO_ACCEPTED.items():
            if kind == "object" and re.fullmatch(pattern, name):
                details[0].update(dict.fromkeys(fields.split(), ANY))
        for pattern, fields in ALSO_OPTIONAL.items():
            if kind == "object" and re.fullmatch(pattern, name):
                details[1][:] = [field for field in details[1] if field not in fields.split()]
    return nodes


if __name__ == "__main__":
    json.dump(loosen(convert_all()), sys.stdout, separators=(",", ":"))
