"""Mask credentials in text that is stored or shown."""

import re

MASK = "***"

_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization|cookie|signature"
    r"|(?:api|access|private|secret|auth|license)[-_ ]?key|_key|_pass|\bpass|\bkey|\bsig|\bauth)"
)
_VALUE = r"""(?:\\?"[^"]*+"?|'[^']*+'?|[^\s"'&,;]++)"""
# Group 1 of each is the lead-in, which stays.
_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----).*",
        r"(?i)(\b(?:bearer|basic) )[\w.~+/=-]{8,}+",
        rf"(?i)({_NAME}\\?[\"']?\s{{0,3}}[:=]\s{{0,3}}(?:(?:bearer|basic|token) )?){_VALUE}",
        rf"(?i)(--[a-z-]{{0,20}}{_NAME} |identified by |password (?=['\"])|sshpass -p ?){_VALUE}",
        r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)",
        r"((?:\s-u|--user)[ =]?[\"']?[^\s:]{1,100}:)[^\s\"']++",
        r"(\b(?:mysql\w{0,8}|mariadb|docker login)\b[^|;&]{0,120}? -p ?)\S++",
        r"()\b(?:[sprx]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xai-|gsk_|hf_|npm_|pypi-|lg[-_]"
        r"|AKIA|ASIA|AIza|ya29\.|eyJ)[\w.-]{8,}+",
        # Anything long that mixes letters and digits, as words and paths do not.
        r"()(?<![A-Za-z0-9])(?=[A-Za-z]{0,40}+[0-9])(?=[0-9]{0,40}+[A-Za-z])[A-Za-z0-9]{24,}+",
    )
)
# Most text has none of these, and skips the patterns.
_HINT = re.compile(
    r"pass|pwd|secret|token|cred|auth|cookie|sig|key|bearer|basic|identified|://|-u|-p|k[-_]"
    r"|gh._|github_|glpat|xox|xai|hf_|npm_|pypi|lg[-_]|akia|asia|aiza|ya29|eyj|[a-z0-9]{24}"
)


def mask_secrets(text: str) -> str:
    if _HINT.search(text.lower()):
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\1{MASK}", text)
    return text
