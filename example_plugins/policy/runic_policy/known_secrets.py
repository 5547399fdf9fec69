"""What is masked by default."""

from runic_policy.settings import Pattern

_NAME = r"(?:password|passwd|passphrase|secret|token|(?:api|access|private|secret)[_-]?key)"
_TOKENS = (
    r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",  # GitHub
    r"glpat-[\w-]{20,}",  # GitLab
    r"xox[abeprs]-[\w-]{10,}",  # Slack
    r"sk-[\w-]{20,}",  # Anthropic, OpenAI
    r"[sr]k_(?:live|test)_\w{16,}",  # Stripe
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{35}",  # Google
    r"npm_[A-Za-z0-9]{36}|pypi-[\w-]{50,}",
)
_KEY_LABEL = r"[A-Z ]*PRIVATE KEY[A-Z ]*-----"

KNOWN_KEYS = Pattern(rf"(?i)(?:{_NAME}|passwords|secrets|authorization|cookie)$")
KNOWN_TEXTS = [
    Pattern(rf"\b(?:{'|'.join(_TOKENS)})|-----BEGIN {_KEY_LABEL}(?s:.*?)(?:-----END {_KEY_LABEL}|$)"),
    # A JWT can fail to match only far ahead. Among the other tokens, that stretch would be read again for each.
    Pattern(r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    Pattern(r"(?i)\b(?:bearer|authorization: *basic) +(?P<secret>[\w.~+/=-]{16,})"),
    Pattern(r"://[^\s/:@]*:(?P<secret>[^\s/]+)@"),
    Pattern(rf"""(?i){_NAME}["']?[ \t]*[:=][ \t]*(?P<secret>"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|[^\s"'=]\S*)"""),
]
