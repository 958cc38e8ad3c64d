"""The scripted provider's routes that are no turn of a conversation: counts, embeddings, media."""

import base64
import email
import email.policy
import json
import math
import re

from .apis import CODE_ASSIST, CONVERSE, GEMINI, MESSAGES, RESPONSES, Invalid
from .apis.base import require
from .codecs import sse
from .script import Raw, Usage, as_json, new_id

COMPACTION_TOKENS = 20
TOKENS_PER_IMAGE = 1056
TRANSCRIPT = "Find the needle."
TRANSCRIPT_TOKENS = 5
AUDIO_BYTES_PER_SECOND = 32_000  # 16-bit mono at 16 kHz
AUDIO_TOKENS_PER_SECOND = 10


def count(model, api, body):
    """Exactly what a call with this body would be billed for its input."""
    return model.input_tokens(api, body, api.items(body))


def count_messages(model, request):
    model.check_type("count-messages", request.json)
    return as_json({"input_tokens": count(model, MESSAGES, request.json)})


def count_responses(model, request):
    model.check_type("count-responses", request.json)
    items = model.histories.earlier_items(RESPONSES, request.json) + RESPONSES.items(request.json)
    return as_json({"input_tokens": model.input_tokens(RESPONSES, request.json, items)})


def count_gemini(model, request):
    body = request.json.get("generateContentRequest", request.json)
    return as_json({"totalTokens": count(model, GEMINI, body)})


def count_code_assist(model, request):
    return as_json({"totalTokens": count(model, CODE_ASSIST, request.json)})


def count_vertex_claude(model, request):
    return as_json({"input_tokens": count(model, MESSAGES, request.json)})


def count_bedrock(model, request):
    given = request.json["input"]
    if "converse" in given:
        return as_json({"inputTokens": count(model, CONVERSE, given["converse"])})
    body = json.loads(base64.b64decode(given["invokeModel"]["body"]))
    return as_json({"inputTokens": count(model, MESSAGES, body)})


def embed(model, request):
    tokens = model.tokens(request.json["input"])
    data = [{"object": "embedding", "index": 0, "embedding": [0.25, 0.5]}]
    counts = {"prompt_tokens": tokens, "total_tokens": tokens}
    reply = {"object": "list", "model": request.model, "data": data, "usage": counts}
    return as_json(reply, usage=Usage(tokens))


def compact(model, request):
    usage = Usage(model.tokens(request.json["input"]), COMPACTION_TOKENS)
    counts = {"input_tokens": usage.input, "output_tokens": usage.output}
    output = [{"type": "compaction", "encrypted_content": new_id()}]
    reply = {"id": new_id("resp_"), "object": "response.compaction", "output": output}
    return as_json({**reply, "usage": counts}, usage=usage)


def form(request):
    """The fields of a multipart request: bytes for a file, and text for the rest."""
    kind = request.headers.get("content-type", "")
    require(kind.startswith("multipart/form-data"), "the request must be multipart/form-data")
    head = f"content-type: {kind}\r\n\r\n".encode()
    fields = {}
    for part in email.message_from_bytes(head + request.raw, policy=email.policy.HTTP).iter_parts():
        name = part.get_param("name", header="content-disposition").partition("[")[0]
        value = part.get_payload(decode=True)
        fields[name] = value if part.get_filename() else value.decode()
    return fields


def make_images(model, request):
    editing = request.path.endswith("/edits")
    if request.headers.get("content-type", "").startswith("multipart/"):
        fields = form(request)
        model.check_type("image-form", fields)
    else:
        fields = request.json
        model.check_type("image-edit" if editing else "image", fields)
    images = int(fields.get("n") or 1)
    parts = {"text_tokens": model.tokens(fields["prompt"])}
    parts["image_tokens"] = model.media_tokens if editing else 0
    usage = Usage(sum(parts.values()), images * TOKENS_PER_IMAGE)
    counts = {
        "input_tokens": usage.input,
        "input_tokens_details": parts,
        "output_tokens": usage.output,
        "output_tokens_details": {"image_tokens": usage.output, "text_tokens": 0},
        "total_tokens": usage.tokens,
    }
    image = {"b64_json": base64.b64encode(b"made-up image").decode()}
    shape = {"background": "opaque", "output_format": "png", "quality": "medium"}
    shape |= {"size": "1024x1024", "usage": counts}
    if fields.get("stream") in (True, "true"):
        name = "image_edit.completed" if editing else "image_generation.completed"
        event = sse({"type": name, "created_at": 1, **image, **shape}, name)
        return Raw([event], content_type="text/event-stream", usage=usage)
    return as_json({"created": 1, "data": [image] * images, **shape}, usage=usage)


def transcribe(model, request):
    """Whisper reports seconds, which the bill here does not price. Other models report tokens."""
    fields = form(request)
    model.check_type("transcription-form", fields)
    seconds = math.ceil(len(fields["file"]) / AUDIO_BYTES_PER_SECOND)
    usage, counts = None, {"type": "duration", "seconds": seconds}
    if not fields["model"].startswith("whisper"):
        usage = Usage(seconds * AUDIO_TOKENS_PER_SECOND, TRANSCRIPT_TOKENS)
        counts = {
            "type": "tokens",
            "input_tokens": usage.input,
            "input_token_details": {"audio_tokens": usage.input, "text_tokens": 0},
            "output_tokens": usage.output,
            "total_tokens": usage.tokens,
        }
    if fields.get("response_format") in ("text", "srt", "vtt"):
        return Raw(TRANSCRIPT.encode(), content_type="text/plain", usage=usage)
    if fields.get("stream") == "true" and usage:
        delta = sse({"type": "transcript.text.delta", "delta": TRANSCRIPT})
        done = sse({"type": "transcript.text.done", "text": TRANSCRIPT, "usage": counts})
        return Raw([delta, done, sse("[DONE]")], content_type="text/event-stream", usage=usage)
    return as_json({"text": TRANSCRIPT, "usage": counts}, usage=usage)


def background_response(model, request):
    finished = model.background.get(request.path.rpartition("/")[2])
    require(finished, "no such response", 404)
    return as_json(finished)


def constant(data):
    return lambda model, request: as_json(data)


# Each pattern is for the end of the path. The first that matches answers.
ROUTES = {
    "/count_tokens": count_messages,
    "/input_tokens": count_responses,
    "/v1internal:countTokens": count_code_assist,
    ":countTokens": count_gemini,
    "/count-tokens:rawPredict": count_vertex_claude,
    "/count-tokens": count_bedrock,
    "/embeddings": embed,
    "/responses/compact": compact,
    "/responses/[^/]+": background_response,
    "/images/(generations|edits)": make_images,
    "/audio/transcriptions": transcribe,
    "/codex/models": constant({"models": []}),
    "/models": constant({"object": "list", "data": []}),
    # What Gemini CLI asks on a Google login before its first call.
    ":loadCodeAssist": constant(
        {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "example"}
    ),
    ":(listExperiments|retrieveUserQuota|fetchAdminControls|recordCodeAssistMetrics)": constant({}),
}


def answer(model, request):
    for pattern, handler in ROUTES.items():
        if re.search(f"{pattern}$", request.path):
            return handler(model, request)
    raise Invalid("no such route", 404)
