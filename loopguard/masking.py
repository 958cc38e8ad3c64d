"""Mask credentials in text that is stored or shown."""

import re
from collections.abc import Mapping
from functools import lru_cache

MASK = "***"
_LONGEST_NAME = 80

# A bare "key" may be an object's path, as in S3.
_A_FILE = (
    r"""[\\"']{0,2} ?[:= ] ?[\\"']{0,2}(?:[\w-]{1,60}/[\w/-]{1,120}|[a-z_-]{1,60})"""
    r"""\.[a-z][a-z0-9.]{0,7}(?![^\s\\"',;&])"""
)
_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization|cookie|signature"
    r"|(?:api|access|private|secret|auth|license)[-_ ]?key|_key|_pass|\bpass|\bsig|\bauth"
    rf"|\bkey(?!{_A_FILE})|(?<![a-z])(?:pw|pin))"
)
_VALUE = r"""(?:\\?"[^"]*+"?|'[^']*+'?|[^\s"'&,;]++)"""
_NAMES = ("pass", "pwd", "secret", "token", "cred", "auth", "cookie", "sig", "key", "pw", "pin")
# The rest of one command, up to the option that is looked for.
_ARGUMENTS = r"\b[^|;&]{0,120}?"
# Programs that take a password after a short option, which means something else to others.
_PASSWORD_OPTIONS = {
    "-p": ("mysql", "mariadb", "mongo", "login"),
    "-a": ("redis-cli", "valkey-cli"),
    "-P": ("sqlcmd", "bcp", "isql", "osql", "mosquitto_", "ipmitool", "zip"),
    "-w": ("ldap",),
}
_PREFIXES = ("k-", "k_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat", "glpat",
             "xox", "xai-",
             "hf_", "npm_", "hvs.", "hvb.", "hvr.", "pypi-", "lg-", "lg_",
             "akia", "asia", "aiza", "ya29", "eyj")  # fmt: skip
# A pattern runs only on text that has one of its hints. Its first group is a lead-in, which stays.
_PATTERNS = tuple(
    (hints, re.compile(pattern))
    for hints, pattern in (
        (("private key",), r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----).*"),
        (("bearer ", "basic "), r"(?i)(\b(?:bearer|basic) )[\w.~+/=-]{8,}+"),
        (
            _NAMES,
            rf"(?i)({_NAME}\\?[\"']?\s{{0,3}}[:=]\s{{0,3}}(?:(?:bearer|basic|token) )?){_VALUE}",
        ),
        (
            (*_NAMES, "identified"),
            rf"(?i)(--[a-z-]{{0,20}}{_NAME} |identified by |password (?=['\"])|sshpass -p ?)"
            + _VALUE,
        ),
        # A setting and its value as two words: `aws configure set aws_secret_access_key X`.
        (
            ("set ", "setx ", "setenv ", "config "),
            rf"(?i)(\b(?:set|setx|setenv|config) (?:-\S{{1,20}} ){{0,3}}"
            rf"\S{{0,120}}?{_NAME}[\"']? )(?![-=]){_VALUE}",
        ),
        # The same as a record: {"name": "Authorization", "value": X}.
        (
            ("value",),
            rf"(?i)({_NAME}[\\\"',\s]{{1,24}}value[\\\"']{{0,2}} ?[:=] ?){_VALUE}",
        ),
        # In a web address, a user with no password or a made-up one is a token.
        (("://",), r"(https?://)[^\s/:@]{1,200}+(?=(?::|:x-oauth-basic)?@)"),
        (("://",), r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)"),
        (("curl",), rf"(\bcurl{_ARGUMENTS} -b ?)(?=[\"']?[^\s=]{{1,100}}=){_VALUE}"),
        (
            ("sudo", "stdin", "passwd"),
            r"""(\b(?:echo|printf) (?:-\w{1,3} |['"]%s(?:\\n)?['"] )?)"""
            r"""(?:"[^"]{0,200}+"|'[^']{0,200}+'|[^\s|]{1,200}+)(?= ?\| ?"""
            r"(?:sudo (?:-\w{1,9} ){0,3}-\w{0,3}S|[^|;&\n]{0,120}?(?:-stdin|chpasswd)))",
        ),
        ((" -u", "--user"), r"((?:\s-u|--user)[ =]?[\"']?[^\s:]{1,100}:)[^\s\"']++"),
        *(
            (
                programs,
                rf"(\b(?:un)?(?:{'|'.join(programs)})\w{{0,8}}{_ARGUMENTS} {option} ?)"
                r"""(?:"[^"]*+"?|'[^']*+'?|\S++)""",
            )
            for option, programs in _PASSWORD_OPTIONS.items()
        ),
        (
            _PREFIXES,
            r"()\b(?:[sprx]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xai-|gsk_|hf_|npm_|pypi-"
            r"|hv[sbr]\.|lg[-_]|AKIA|ASIA|AIza|ya29\.|eyJ)[\w.-]{8,}+",
        ),
    )
)
_ANY_HINT = re.compile("|".join(sorted({re.escape(h) for hints, _ in _PATTERNS for h in hints})))
# Anything long that mixes letters and digits, as words and paths do not.
_RANDOM = re.compile(
    r"(?<![A-Za-z0-9])(?=[A-Za-z]{0,40}+[0-9])(?=[0-9]{0,40}+[A-Za-z])[A-Za-z0-9]{24,}+"
)
_ALPHANUMERIC = bytes(ord("a" if bytes([byte]).isalnum() else " ") for byte in range(256))


def mask_secrets(text: str) -> str:
    lower = text.lower()
    if _ANY_HINT.search(lower):
        for hints, pattern in _PATTERNS:
            if any(map(lower.__contains__, hints)):
                text = pattern.sub(rf"\1{MASK}", text)
    # A long run of letters and digits is far quicker to look for than the pattern.
    if b"a" * 24 in text.encode("ascii", "replace").translate(_ALPHANUMERIC):
        text = _RANDOM.sub(MASK, text)
    return text


def names_a_secret(name: str) -> bool:
    """Whether an argument or option of this name holds one."""
    return _ends_as_a_secret(name[-_LONGEST_NAME:])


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
