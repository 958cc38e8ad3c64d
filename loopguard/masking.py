"""Mask credentials in text that is stored or shown, and leave paths and names readable.

Each row of `_PATTERNS` is a `lead` that stays, such as `password=`, and the `secret` after it. A
row's `is_secret` has the last word on a match, and spares values such as `$TOKEN` or a path.

Every tool call's arguments pass through here, and nine in ten hold nothing like a secret. So a row
is tried, and compiled, only once the text has one of its `hints`.
"""

import base64
import binascii
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

from loopguard.text import clean

# One word that no shell gives a meaning to. Asterisks would read as a glob.
MASK = "‹masked-secret›"  # noqa: RUF001
_MAX_NAME = 80
_LOOK_AROUND = 200  # how much of a secret, and of the text before it, is examined
# A preview shows the end of a text only up to this length, since all of it must be masked first.
_MAX_PREVIEW_SOURCE = 1_000
# Of longer text, masking reads this far past the cut, so that it sees a secret whole.
_PREVIEW_MARGIN = 100
_MAX_PATHS = 4  # that are shortened in one line

# A bare "key" may be an object's path, as in S3.
_FILE_VALUE = (
    r"""[\\"']{0,2} ?[:= ] ?[\\"']{0,2}(?:[\w-]{1,60}/[\w/-]{1,120}|[a-z_-]{1,60})"""
    r"""\.[a-z][a-z0-9.]{0,7}(?![^\s\\"',;&])"""
)
# The end of a name whose value is a secret.
_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization|cookie|signature"
    r"|(?:api|access|private|secret|auth|license)[-_ ]?key|_key|_pass|\bpass|\bsig|\bauth"
    rf"|\bkey(?!{_FILE_VALUE})|(?<![a-z])(?:pw|pin))"
)
_NAME_HINTS = ("pass", "secret", "token", "cred", "auth", "cookie", "sig", "key", "pw", "pin")
_VALUE = r"""(?:\\?"[^"]*+"?|'[^']*+'?|[^\s"'&,;]++)"""
_SHELL_WORD = r"""(?:"[^"]*+"?|'[^']*+'?|[^\s;&|<>]++)"""
# The rest of one command, up to the option that is looked for.
_ARGUMENTS = r"\b[^|;&]{0,120}?"
_OPTIONS = r"(?: -C ?\d{1,2}| -\S{1,200}+){0,8}+"
# Programs that take a password after a short option, which means something else to others.
_PASSWORD_OPTIONS = {
    "-p": ("mysql", "mariadb", "mongo", "login"),
    "-a": ("redis-cli", "valkey-cli"),
    "-P": ("sqlcmd", "bcp", "isql", "osql", "mosquitto_", "ipmitool", "zip"),
    "-w": ("ldap",),
    "-(?:store|key)pass": ("keytool", "jarsigner"),
}
# Commands that take a password as a plain argument: a hint, the command, and how many other
# arguments come before the password.
_PASSWORD_ARGUMENTS = (
    ("login", r"(?:vault|bao|cargo) login", 0),
    ("htpasswd", r"htpasswd(?=(?: \S{1,20}){0,4}? -\w*b)(?=(?: \S{1,20}){0,4}? -\w*n)", 1),
    ("htpasswd", r"htpasswd(?=(?: \S{1,20}){0,4}? -\w*b)(?!(?: \S{1,20}){0,4}? -\w*n)", 2),
    ("mosquitto_passwd", r"mosquitto_passwd(?=(?: -\w){0,3}? -b)", 2),
    ("openssl", r"openssl passwd(?: -\w{1,6}(?<!salt)){0,3}(?: -salt \S{1,40})?", 0),
    ("password", rf"(?:mysqladmin|mariadb-admin|nmcli){_ARGUMENTS} password", 0),
    ("rabbitmqctl", r"rabbitmqctl (?:add_user|change_password|authenticate_user)", 1),
    ("-cli", rf"(?:redis|valkey)-cli{_ARGUMENTS} (?i:auth)", 0),
    ("authtoken", r"ngrok (?:config add-)?authtoken", 0),
    ("wpa_passphrase", r"wpa_passphrase", 1),
    ("net user", r"net user", 1),
    ("alias set", r"mc alias set", 3),
)
_TOKEN_PREFIXES = (
    r"sk-(?:ant|proj|or|svcacct)-|[srp]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-"
    r"|hv[sbr]\.|AIza|ya29\.|eyJ|A[KS]IA(?=[A-Z0-9]{12})"
)
# Ordinary names begin with these too, as `hf_datasets_cache` does.
_AMBIGUOUS_PREFIXES = r"[sprx]k[-_]|xai-|gsk_|hf_|npm_|pypi-|lg[-_]"
_PREFIX_HINTS = (
    *("k-", "k_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat", "glpat", "xox", "xai-"),
    *("hf_", "npm_", "hvs.", "hvb.", "hvr.", "pypi-", "lg-", "lg_", "akia", "asia", "aiza"),
    *("ya29", "eyj"),
)
# Whoever has one of these addresses can post to the channel.
_WEBHOOKS = (
    r"hooks\.slack(?:-gov)?\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/"
    r"|webhook\.office\.com/|api\.telegram\.org/bot"
)

_WORD_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{10,}")
_CONSONANTS = re.compile(r"[^aeiouy]{6}")
# Values that say where a secret is, or are plainly none.
_NO_SECRET = re.compile(
    r"\$[A-Z_][A-Z0-9_]*|\$\{\w+\}|--[a-z-]+|={1,2}|(?i:true|false|null|none|latest)"
    r"|\d{2,5}:\d{2,5}"
)
_PATH = re.compile(r"(?:~|\.\.?|\$\w+|/[\w.-]+)(?:/[\w.*-]*)+(?::\w+)?")
# What stands before a value that is no secret: `$PWD:`, `src/auth:`, `sort_key=`, `--no-auth `.
_NO_LABEL = re.compile(
    r"(?:[$/][\w.-]+:|(?i:primary|foreign|sort|partition|cache|public|object)[-_]key\W+"
    r"|--no-[a-z-]+ )\Z"
)
_PATH_START = re.compile(r"""(?:^|[\s"'=])(?:~|\.\.?|\$\w+|\.?[a-z_][\w-]*)?/(?!/)[^\s"'=:?]*\Z""")


def _reads_as_words(run: str) -> bool:
    """Whether letters and digits make a name such as `OAuth2TokenFilter`, and no random string."""
    pieces = _WORD_PIECE.findall(run)
    numbers = [piece for piece in pieces if piece.isdigit()]
    letters = len(run) - sum(map(len, numbers))
    if run.islower() or run.isupper():  # with no capitals to go by, allow one short number
        words = [piece for piece in pieces if _is_pronounceable(piece.lower())]
        return len(numbers) <= 1 and sum(map(len, words)) == letters >= len(run) - 4
    capitalized = [pieces[0], *filter(str.istitle, pieces[1:])]
    words = [piece for piece in capitalized if _is_pronounceable(piece.lower())]
    in_words = sum(map(len, words))
    return len(numbers) <= len(words) and in_words >= max(0.7 * letters, 4 * len(words))


def _is_pronounceable(piece: str) -> bool:
    vowels = sum(map(piece.count, "aeiouy"))
    enough = vowels * 3.5 >= len(piece) if len(piece) > 10 else vowels * 6 >= len(piece)
    return len(piece) >= 3 and enough and not _CONSONANTS.search(piece)


def _text_before(match: re.Match[str]) -> str:
    start = match.end("lead")
    return match.string[max(start - _LOOK_AROUND, 0) : start]


def _always(_match: re.Match[str]) -> bool:
    return True


def _is_secret_value(match: re.Match[str]) -> bool:
    """False for a variable, a path or an option, and where the label is only part of one."""
    lead, value = match["lead"], match["secret"].strip("\\\"'")
    if _NO_SECRET.fullmatch(value) or _NO_LABEL.search(_text_before(match)[-_MAX_NAME:]):
        return False
    if lead.endswith(":") and match["secret"].startswith(("/", ":")):  # `auth:/data`, `auth::login`
        return _is_random(match)
    return "pass" in lead.lower() or not _PATH.fullmatch(value) or _is_random(match)


def _is_random(match: re.Match[str]) -> bool:
    runs = _ALPHANUMERIC_RUN.findall(match["secret"][:_LOOK_AROUND])
    return not all(map(_reads_as_words, runs))


def _is_prefixed_token(match: re.Match[str]) -> bool:
    runs = _ALPHANUMERIC_RUN.findall(match["secret"][:_LOOK_AROUND])
    return any(len(run) >= 20 for run in runs) or _is_random(match)


def _is_bearer_token(match: re.Match[str]) -> bool:
    has_number = "/" not in match["secret"] and any(map(str.isdigit, match["secret"]))
    return has_number or _is_random(match)


def _is_basic_credentials(match: re.Match[str]) -> bool:
    try:
        decoded = base64.b64decode(match["secret"] + "==").decode()
    except (binascii.Error, UnicodeDecodeError):
        return False
    return ":" in decoded and decoded.isprintable()


def _is_no_group_id(match: re.Match[str]) -> bool:
    """False for `docker run -u 1000:1000`."""
    numeric = re.search(r"[\s=]\d+:$", match["lead"]) and match["secret"].isdigit()
    return not numeric and not _NO_SECRET.fullmatch(match["secret"])


def _is_unlabelled_token(match: re.Match[str]) -> bool:
    """False for a long name, and for a hash that names a file or a folder."""
    run = match["secret"][:_LOOK_AROUND]
    return not (_reads_as_words(run) or (run.islower() and _PATH_START.search(_text_before(match))))


class _SecretPattern(NamedTuple):
    hints: tuple[str, ...]  # it is tried only on text that has one of these, in lower case
    regex: str
    is_secret: Callable[[re.Match[str]], bool]


def _pattern(
    hints: tuple[str, ...],
    lead: str,
    secret: str,
    is_secret: Callable[[re.Match[str]], bool] = _is_secret_value,
) -> _SecretPattern:
    return _SecretPattern(hints, f"(?P<lead>{lead})(?P<secret>{secret})", is_secret)


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Match any of the words. Grouping them by first letter halves the time of a search."""
    groups = (
        f"{re.escape(letter)}(?:{'|'.join(re.escape(word[1:]) for word in group)})"
        for letter, group in groupby(sorted(words), key=lambda word: word[0])
    )
    return re.compile("|".join(groups))


_PATTERNS = (
    _pattern(("private key",), r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----", r"(?s:.+)", _always),
    _pattern(("hooks", "webhook", "telegram"), _WEBHOOKS, r"[\w/:@-]{8,}+", _always),
    _pattern(("bearer ",), r"(?<![\w/.-])(?i:bearer) ", r"[\w.~+/=-]{8,}+", _is_bearer_token),
    _pattern(("basic ",), r"\b(?i:basic) ", r"[A-Za-z0-9+/=]{8,}+", _is_basic_credentials),
    _pattern(
        _NAME_HINTS,
        rf"(?i:{_NAME}\\?[\"']?\s{{0,3}}[:=]\s{{0,3}}(?:(?:bearer|basic|token) )?)",
        _VALUE,
    ),
    _pattern(
        (*_NAME_HINTS, "identified"),
        rf"(?i:--[a-z-]{{0,20}}{_NAME} |identified by |password (?=['\"])|sshpass -p ?)",
        _VALUE,
    ),
    # A setting and its value as two words: `aws configure set aws_secret_access_key X`.
    _pattern(
        ("set ", "setx ", "setenv ", "config "),
        rf"(?i:(?<![\w/.-])(?:set|setx|setenv|config) (?:-\S{{1,20}} ){{0,3}}"
        rf"\S{{0,120}}?{_NAME}[\"']? )(?![-=])",
        _VALUE,
    ),
    # The same as a record: {"name": "Authorization", "value": X}.
    _pattern(("value",), rf"(?i:{_NAME}[\\\"',\s]{{1,24}}value[\\\"']{{0,2}} ?[:=] ?)", _VALUE),
    # In a web address, a user with no password or a made-up one is a token.
    _pattern(("://",), r"https?://", r"[^\s/:@]{1,200}+(?=(?::|:x-oauth-basic)?@)", _always),
    _pattern(("://",), r"://[^\s/:@]{0,100}:", r"[^\s/]{1,200}(?=@)", _always),
    _pattern(("curl",), rf"\bcurl{_ARGUMENTS} -b ?(?=[\"']?[^\s=]{{1,100}}=)", _VALUE),
    _pattern(
        ("sudo", "stdin", "passwd"),
        r"""\b(?:echo|printf) (?:-\w{1,3} |['"]%s(?:\\n)?['"] )?""",
        r"""(?:"[^"]{0,200}+"|'[^']{0,200}+'|[^\s|]{1,200}+)(?= ?\| ?"""
        r"(?:sudo (?:-\w{1,9} ){0,3}-\w{0,3}S|[^|;&\n]{0,120}?(?:-stdin|chpasswd)))",
    ),
    _pattern(
        (" -u", "--user"),
        r"(?:\s-u|--user)[ =]?[\"']?[^\s:]{1,100}:(?!//)",
        r"[^\s\"']++",
        _is_no_group_id,
    ),
    *(
        _pattern(
            programs,
            rf"\b(?:un)?(?:{'|'.join(programs)})\w{{0,8}}{_ARGUMENTS} {option} ?",
            r"""(?:"[^"]*+"?|'[^']*+'?|\S++)""",
        )
        for option, programs in _PASSWORD_OPTIONS.items()
    ),
    *(
        _pattern(
            (hint,),
            rf"\b{command}{_OPTIONS}(?: {_SHELL_WORD}){{{before}}} (?!-|/|\d?>|\w+=[^=\s])",
            _SHELL_WORD,
        )
        for hint, command, before in _PASSWORD_ARGUMENTS
    ),
    _pattern(_PREFIX_HINTS, r"\b", rf"(?:{_TOKEN_PREFIXES})[\w.-]{{8,}}+", _always),
    _pattern(_PREFIX_HINTS, r"\b", rf"(?:{_AMBIGUOUS_PREFIXES})[\w.-]{{8,}}+", _is_prefixed_token),
)
_HINTS = {hint for pattern in _PATTERNS for hint in pattern.hints}
_ANY_HINT = _any_of(_HINTS)
# Anything long that mixes letters and digits.
_UNLABELLED = _pattern(
    (),
    r"(?<![A-Za-z0-9])",
    r"(?=[A-Za-z]{0,40}+[0-9])(?=[0-9]{0,40}+[A-Za-z])[A-Za-z0-9]{24,}+",
    _is_unlabelled_token,
)
# Turns each letter and digit into "a", as a run of those is far quicker to find than the pattern.
_ALPHANUMERIC_TO_A = bytes(ord("a" if bytes([byte]).isalnum() else " ") for byte in range(256))
_FIRST_WORD = re.compile(r"^\S+")
_SLASH = re.compile(r"[/\\]")


def mask_secrets(text: str, *, keep_words: bool = False) -> str:
    """Put `MASK` in place of each secret.

    With `keep_words` a mask covers one word at most, so that it cannot hide a command.
    """
    lower = text.lower()
    patterns = []
    if _ANY_HINT.search(lower):
        present = {hint for hint in _HINTS if hint in lower}
        patterns = [pattern for pattern in _PATTERNS if not present.isdisjoint(pattern.hints)]
    if b"a" * 24 in text.encode("ascii", "replace").translate(_ALPHANUMERIC_TO_A):
        patterns.append(_UNLABELLED)
    for pattern in patterns:
        text = re.sub(pattern.regex, partial(_replacement, pattern, keep_words), text)
    return text


def _replacement(pattern: _SecretPattern, keep_words: bool, match: re.Match[str]) -> str:
    if not pattern.is_secret(match):
        return match[0]
    return match["lead"] + (_FIRST_WORD.sub(MASK, match["secret"]) if keep_words else MASK)


def preview(text: str, width: int) -> str:
    """One printable line of at most `width` characters, with secrets masked."""
    if len(text) > _MAX_PREVIEW_SOURCE or "\n" in text:
        line = _one_line(mask_secrets(text[: width + _PREVIEW_MARGIN]))
        whole = len(line) <= width and len(text) <= width + _PREVIEW_MARGIN
        return line if whole else line[: width - 1] + "…"
    return _shorten(_one_line(mask_secrets(text)), width)


def _one_line(text: str) -> str:
    if text.isprintable():
        return text
    line = " ".join(text.split())  # most often only line breaks were in the way
    return line if line.isprintable() else " ".join(clean(line, len(line)).split())


def _shorten(line: str, width: int) -> str:
    """Cut a line to `width`. The leading folders of its paths go first, and then its middle."""
    if len(line) <= width:
        return line
    words, excess = line.split(" "), len(line) - width
    for index, word in sorted(enumerate(words), key=lambda pair: -len(pair[1]))[:_MAX_PATHS]:
        if excess > 0:
            words[index] = min(word, _without_leading_folders(word, excess), key=len)
            excess -= len(word) - len(words[index])
    line = " ".join(words)
    if len(line) <= width:
        return line
    head = width // 2
    return f"{line[:head]}…{line[len(line) - (width - head - 1) :]}"


def _without_leading_folders(word: str, excess: int) -> str:
    """Drop enough folders to save `excess` characters, but keep the file and its own folder."""
    start = word.find("://") + 3 if "://" in word else 0
    slashes = [match.start() for match in _SLASH.finditer(word, start)]
    if len(slashes) < 3:
        return word
    kept = slashes[0] + 1
    cut = next((at for at in slashes[1:-2] if at - kept > excess), slashes[-2])
    return f"{word[:kept]}…{word[cut:]}"


def names_a_secret(name: str) -> bool:
    """Whether an argument or option of this name holds one."""
    return _ends_as_a_secret(name[-_MAX_NAME:])


def secret_field(record: Mapping[str, object]) -> str | None:
    """The field that another one names as a secret, as in {"name": "TOKEN", "value": X}."""
    for field, labels in (("value", ("name", "key")), ("Value", ("Name", "Key"))):
        if field in record:
            names = (record.get(label) for label in labels)
            if any(isinstance(name, str) and names_a_secret(name) for name in names):
                return field
    return None


@lru_cache(maxsize=1024)
def _ends_as_a_secret(name: str) -> bool:
    return mask_secrets(f"{name}=x").endswith(MASK)
