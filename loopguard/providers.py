"""What LoopGuard knows about each provider's host: one row for each, and nothing else."""

import functools
import re
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import urlsplit

FREE = "free"  # the price list of a model that runs on the user's own machine


class BaseUrlVariable(NamedTuple):
    """An environment variable from which some client reads its base URL."""

    name: str
    suffix: str = ""  # what that client expects after the host
    only_if_known: bool = False  # never set it unless the user has named the host


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    price_list: str = ""  # an id of genai-prices, or FREE; empty to go by the model's name
    url: str = ""  # empty if each region or customer has a host of its own
    built_in: bool = True  # whether `/NAME/` leads to it without any config
    host_pattern: str = ""  # matches its hosts, with their ports; by default the one in `url`
    example_hosts: tuple[str, ...] = ()  # one in each domain that the pattern covers
    path_pattern: str = ""  # matches the start of paths that only this provider has

    # How clients reach it.
    api: str = "openai-chat"  # its main API, by `Api.name`
    api_root: str = "/v1"  # the path that this API's routes follow
    key_header: str = "authorization"
    key_variables: tuple[str, ...] = ()
    base_url_variables: tuple[BaseUrlVariable, ...] = ()
    url_template: str = ""  # how its clients build the host from their environment
    model_pattern: str = ""  # matches the start of the names of the models that it makes
    judge_model: str = ""

    # What caps may assume of it.
    states_cost: bool = False  # the cost in its replies is the bill
    writes_after_close: bool = False  # a stream that we close runs to its end, and is billed
    top_output_rate: int = 300  # tokens a second

    # What its Chat Completions route accepts.
    limit_field: str = ""  # the output limit to add; empty to go by the model's name
    reads_only_max_tokens: bool = False  # it ignores max_completion_tokens
    volunteers_usage: bool = False  # streams report usage unasked, so stream_options is not added
    ignores_tool_choice: bool = False
    resells: bool = False  # it passes requests on to other makers' servers, with their rules


_Variable = BaseUrlVariable
_NEW_LIMIT, _OLD_LIMIT = "max_completion_tokens", "max_tokens"

UNKNOWN = Provider("", built_in=False, resells=True)
OPENAI = Provider(
    "openai",
    "openai",
    "https://api.openai.com",
    key_variables=("OPENAI_API_KEY", "CODEX_API_KEY"),
    base_url_variables=(_Variable("OPENAI_BASE_URL", "/v1"), _Variable("OPENAI_API_BASE", "/v1")),
    model_pattern=r"gpt-\d|o\d|codex-",
    judge_model="gpt-5.4-mini",
    limit_field=_NEW_LIMIT,
)
_ANTHROPIC_API = Provider(
    "", "anthropic", built_in=False, api="anthropic-messages", key_header="x-api-key"
)
_GOOGLE = Provider("", "google", api="gemini", key_header="x-goog-api-key", writes_after_close=True)

# Where several rows share a price list, the first stands for it.
_ROWS = (
    OPENAI,
    replace(
        _ANTHROPIC_API,
        name="anthropic",
        url="https://api.anthropic.com",
        built_in=True,
        key_variables=("ANTHROPIC_API_KEY",),
        base_url_variables=(
            _Variable("ANTHROPIC_BASE_URL"),
            _Variable("ANTHROPIC_API_BASE"),
            _Variable("ANTHROPIC_API_URL"),
        ),
        model_pattern="claude-",
        judge_model="claude-haiku-4-5",
    ),
    replace(
        _GOOGLE,
        name="gemini",
        url="https://generativelanguage.googleapis.com",
        api_root="/v1beta",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        base_url_variables=(
            _Variable("GOOGLE_GEMINI_BASE_URL"),
            _Variable("GEMINI_API_BASE", "/v1beta"),
        ),
        model_pattern="gemini-",
        judge_model="gemini-3.5-flash",
    ),
    Provider(
        "openrouter",
        "openrouter",
        "https://openrouter.ai",
        api_root="/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        base_url_variables=(
            _Variable("OPENROUTER_BASE_URL", "/api/v1"),
            _Variable("OPENROUTER_API_BASE", "/api/v1"),
        ),
        states_cost=True,
        writes_after_close=True,  # at some of the providers behind it
        limit_field=_OLD_LIMIT,
    ),
    Provider(
        "groq",
        "groq",
        "https://api.groq.com",
        api_root="/openai/v1",
        key_variables=("GROQ_API_KEY",),
        base_url_variables=(_Variable("GROQ_BASE_URL"), _Variable("GROQ_API_BASE", "/openai/v1")),
        writes_after_close=True,
        top_output_rate=2_000,
        limit_field=_NEW_LIMIT,
        volunteers_usage=True,
    ),
    Provider(
        "mistral",
        "mistral",
        "https://api.mistral.ai",
        host_pattern=r"[\w-]+\.mistral\.ai",
        key_variables=("MISTRAL_API_KEY",),
        base_url_variables=(
            _Variable("MISTRAL_BASE_URL", "/v1"),
            _Variable("MISTRAL_API_BASE", "/v1"),
        ),
        limit_field=_OLD_LIMIT,
        volunteers_usage=True,
    ),
    Provider(
        "deepseek",
        "deepseek",
        "https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        base_url_variables=(_Variable("DEEPSEEK_API_BASE", "/v1"),),
        limit_field=_OLD_LIMIT,
        reads_only_max_tokens=True,
    ),
    Provider(
        "xai",
        "x-ai",
        "https://api.x.ai",
        key_variables=("XAI_API_KEY",),
        base_url_variables=(_Variable("XAI_API_BASE", "/v1"),),
        states_cost=True,
        limit_field=_NEW_LIMIT,
    ),
    Provider(
        "cerebras",
        "cerebras",
        "https://api.cerebras.ai",
        key_variables=("CEREBRAS_API_KEY",),
        base_url_variables=(_Variable("CEREBRAS_BASE_URL"), _Variable("CEREBRAS_API_BASE", "/v1")),
        top_output_rate=4_000,
        limit_field=_NEW_LIMIT,
    ),
    Provider(
        "ollama",
        FREE,
        "http://127.0.0.1:11434",
        host_pattern=r".+:11434",
        path_pattern=r"/api/(chat|generate|embed(dings)?|tags|show|ps|version|pu(ll|sh)|create|copy"
        r"|delete)$|/api/blobs/",
        base_url_variables=(_Variable("OLLAMA_API_BASE"),),  # OLLAMA_HOST need not be a URL
        limit_field=_OLD_LIMIT,
        reads_only_max_tokens=True,
        ignores_tool_choice=True,
    ),
    Provider("vllm", FREE, "http://127.0.0.1:8000", limit_field=_OLD_LIMIT),
    Provider("llamacpp", FREE, "http://127.0.0.1:8080", limit_field=_OLD_LIMIT),
    # Codex on a ChatGPT login, and Gemini CLI on a Google login.
    Provider(
        "chatgpt",
        "openai",
        "https://chatgpt.com",
        path_pattern="/backend-api/",
        api="chatgpt-responses",
        api_root="/backend-api/codex",
    ),
    replace(
        _GOOGLE,
        name="code-assist",
        url="https://cloudcode-pa.googleapis.com",
        path_pattern="/v1internal[:/]",
        api="code-assist",
        api_root="/v1internal",
        key_header="authorization",
        base_url_variables=(_Variable("CODE_ASSIST_ENDPOINT"),),
    ),
    Provider(
        "azure",
        "azure",
        host_pattern=r"[\w.-]+\.(openai|cognitive\w*|ai)\.azure\.(com|us|cn)",
        example_hosts=(
            "x.openai.azure.com",
            "x.services.ai.azure.com",
            "x.cognitiveservices.azure.com",
        ),
        api_root="/openai/v1",
        key_header="api-key",
        # Some programs take these variables as the order to use Azure.
        base_url_variables=(
            _Variable("AZURE_OPENAI_ENDPOINT", only_if_known=True),
            _Variable("AZURE_API_BASE", only_if_known=True),
        ),
        limit_field=_NEW_LIMIT,
        resells=True,
    ),
    replace(
        _GOOGLE,
        name="vertex",
        host_pattern=r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
        example_hosts=("aiplatform.googleapis.com",),
        path_pattern=r"/v1\w*/(projects/[^/]+/locations|publishers)/",
        base_url_variables=(
            _Variable("ANTHROPIC_VERTEX_BASE_URL", "/v1"),
            _Variable("GOOGLE_VERTEX_BASE_URL"),
            # LiteLLM adds the model's path only to a base URL that has none of its own.
            _Variable("VERTEXAI_API_BASE", only_if_known=True),
        ),
    ),
    Provider(
        "bedrock",
        "aws",
        host_pattern=r"([\w-]+\.)?bedrock-(runtime|mantle)[\w.-]*\.(amazonaws\.com|api\.aws)",
        example_hosts=("x.amazonaws.com", "x.api.aws"),
        path_pattern=r"/(model/.+/[\w-]+$|async-invoke|guardrail|inference-profiles)",
        api="bedrock-converse",
        base_url_variables=(
            _Variable("ANTHROPIC_BEDROCK_BASE_URL"),
            _Variable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
        ),
    ),
    # Hosts that are reached only through the config or the agent's own base URL.
    replace(
        _ANTHROPIC_API,
        name="anthropic-foundry",
        url_template="https://{ANTHROPIC_FOUNDRY_RESOURCE}.services.ai.azure.com",
        base_url_variables=(_Variable("ANTHROPIC_FOUNDRY_BASE_URL", "/anthropic", True),),
    ),
    replace(
        _ANTHROPIC_API,
        name="anthropic-mantle",
        price_list="aws",
        url_template="https://bedrock-mantle.{AWS_REGION}.api.aws",
        base_url_variables=(_Variable("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "/anthropic", True),),
    ),
    replace(
        _ANTHROPIC_API,
        name="anthropic-aws",
        host_pattern=r"aws-external-anthropic\.[\w-]+\.api\.aws",
        url_template="https://aws-external-anthropic.{AWS_REGION}.api.aws",
        base_url_variables=(_Variable("ANTHROPIC_AWS_BASE_URL", only_if_known=True),),
    ),
    replace(
        _ANTHROPIC_API,
        name="anthropic-google-cloud",
        host_pattern=r"claude\.googleapis\.com",
        base_url_variables=(_Variable("ANTHROPIC_GOOGLE_CLOUD_BASE_URL", only_if_known=True),),
    ),
    Provider(
        "openai-regional",
        "openai-regional",
        built_in=False,
        host_pattern=r"\w+\.api\.openai\.com",
        limit_field=_NEW_LIMIT,
    ),
    Provider(
        "perplexity", "perplexity", "https://api.perplexity.ai", built_in=False, states_cost=True
    ),
)
PROVIDERS = {row.name: row for row in _ROWS}
BUILT_IN = {row.name: row for row in _ROWS if row.built_in}

_BY_PRICE_LIST = {row.price_list: row for row in reversed(_ROWS)}
_BY_PRICE_LIST[FREE] = Provider(FREE, FREE, built_in=False, limit_field=_OLD_LIMIT)
# A price list that has no row is still some one host's, and not a gateway's.
_OTHER = Provider("other", built_in=False, limit_field=_OLD_LIMIT)


def for_price_list(price_list: str) -> Provider:
    """Return the row that stands for a price list, or one of defaults."""
    return _BY_PRICE_LIST.get(price_list, _OTHER) if price_list else UNKNOWN


def named(name: str) -> Provider:
    """Return the row with this name, or else the one for the price list with this id."""
    return PROVIDERS.get(name) or for_price_list(name)


@functools.lru_cache(maxsize=256)
def at(url: str) -> Provider | None:
    """Return the row whose host a URL is at, if there is one."""
    host = urlsplit(url).netloc.lower().removesuffix(":443")
    for row in _ROWS:
        if host and re.fullmatch(row.host_pattern or re.escape(urlsplit(row.url).netloc), host):
            return row
    return None


def price_list_at(url: str) -> str:
    """Return the price list of a known host. An address alone never makes a host free."""
    row = at(url)
    return row.price_list if row and row.price_list != FREE else ""


def maker_of(model: str) -> Provider | None:
    """Return the provider that makes a model, going by its name."""
    makers = (row for row in _ROWS if row.model_pattern)
    return next((row for row in makers if re.match(row.model_pattern, model)), None)
