"""Mask credentials in text that is stored or shown."""

import re

MASK = "***"

_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization|cookie|signature"
    r"|(?:api|access|private|secret|auth|license)[-_ ]?key|_key|_pass|\bpass|\bkey|\bsig|\bauth)"
)
_VALUE = r"""(?:\\?"[^"]*+"?|'[^']*+'?|[^\s"'&,;]++)"""
_NAMES = ("pass", "pwd", "secret", "token", "cred", "auth", "cookie", "sig", "key")
_PREFIXES = ("k-", "k_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat", "glpat",
             "xox", "xai-",
             "hf_", "npm_", "pypi-", "lg-", "lg_",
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
        (("://",), r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)"),
        ((" -u", "--user"), r"((?:\s-u|--user)[ =]?[\"']?[^\s:]{1,100}:)[^\s\"']++"),
        (
            ("mysql", "mariadb", " login"),
            r"(\b(?:mysql\w{0,8}|mariadb|login)\b[^|;&]{0,120}? -p ?)\S++",
        ),
        (
            _PREFIXES,
            r"()\b(?:[sprx]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xai-|gsk_|hf_|npm_|pypi-"
            r"|lg[-_]|AKIA|ASIA|AIza|ya29\.|eyJ)[\w.-]{8,}+",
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
