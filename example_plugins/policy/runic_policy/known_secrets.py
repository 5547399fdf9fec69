"""What counts as a secret by default: the names that hold one, the values that are none, and well-known formats.

A pattern here that runs on `re` is anchored, bounded or possessive, so that it takes linear time.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from runic_policy.settings import Pattern

MASK = "***"


class Span(NamedTuple):
    """Where a secret is in a text, and what takes its place."""

    start: int
    end: int
    mask: str = MASK


class Kind(IntEnum):
    """What a name holds. The higher the kind, the more values under it are secrets."""

    PLAIN = 0
    MAYBE = 1  # `auth` or `STRIPE_KEY`: only a value that looks random.
    TOKEN = 2  # Any text but a placeholder.
    PASSWORD = 3  # The same, and it may have spaces.
    CUSTOM = 4  # Named in POLICY_MASK_KEYS: placeholders too.


NAME_HINT = re.compile(r"(?i)(?:pass|pwd?|secret|token|key|auth|cookie|credential|sig|identified)[\w-]{0,40}+")
"""Every secret name has a match, so a text without one needs no closer look."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SUFFIX = r"(?: (?:value|hash|base|b|hex|raw|plain|text|string|confirm|confirmation|old|new|prod|dev|test|live))*$"
_NOT_SECRET = re.compile(
    r"^(?:has|is|count|len|length|num) (?!.*(?:api|access|client) )"
    r"|(?:^|next ?|prev ?|previous ?|start ?)page ?token$"
    r"|\b(?:next|prev|previous|continuation|continue|pagination|paging|cursor|sync|delta|resume|forward|backward"
    r"|starting|progress|cancel|cancellation|idempotency|max|min|per|first|last|total|output|stop|design"
    r"|unexpected|eos|bos|pad|unk|sep|cls|mask) ?token$"
    r"|\b(?:public|publishable|primary|foreign|cache|sort|partition|idempotency|object|gpg|host) key$"
)
_NAMES = {
    Kind.PASSWORD: r"(?:pass ?(?:word|phrase|code)s?|passwd|secrets?|\b(?:pwd|pw)"
    r"|\b(?:db|user|admin|root|smtp|mail|email|ftp|ssh|redis|mysql|pg|proxy|auth|key|store) ?pass)",
    Kind.TOKEN: r"(?:token|(?:api|access|auth|refresh) ?tokens|authorization|cookie"
    r"|(?:api|access|private|secret|signing|encryption|master|account|license|subscription) ?keys?)",
    Kind.MAYBE: r"\b(?:auth|credentials?|key data|pass)",
}
_VARIABLE = re.compile(r"_KEY$|(?:API_?KEY|TOKEN|SECRET|PASSWORD)_(?!(?:\w*_)?(?:ID|URL|URI|FILE|PATH|NAME|ARN)$)")
_NAME_PATTERNS = {kind: re.compile(pattern + _SUFFIX) for kind, pattern in _NAMES.items()}


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def kind_of(name: str) -> Kind:
    """Judge a name by its last words, whether it is written as `db_password`, `dbPassword` or `DB-PASSWORD`."""
    name = name[-80:]
    words = " ".join(words_of(name))
    if _NOT_SECRET.search(words) or name in ("PWD", "OLD_PWD"):
        return Kind.PLAIN
    if name.endswith("_PASS"):
        return Kind.PASSWORD
    default = Kind.MAYBE if _VARIABLE.search(name) else Kind.PLAIN
    return next((kind for kind, pattern in _NAME_PATTERNS.items() if pattern.search(words)), default)


TEMPLATE = (
    r"\$?\{\{[^{}\n]{0,200}\}\}|\$\([^()\n]{0,200}\)|\$\{[\w.]{1,80}(?::?\?[^{}\n]{0,80}|:?-)?\}|<%[^%\n]{0,200}%>"
    r"|[#$]?\{(?:[A-Za-z_]{1,80}+(?:\d{0,3}[.(\[][^{}\n]{0,80}|![rs])?|\d?)\}|<[A-Za-z][A-Za-z _-]{0,80}>"
    r"|(?i:[\[(](?:redacted|filtered|hidden|masked|not set|none|empty|sensitive(?: value)?)[\])])"
)
"""A slot that a shell or a template fills in, or that a reader is meant to."""

_PLACEHOLDER = re.compile(
    rf"(?:(?:Bearer|Basic|[Tt]oken) )?(?:{TEMPLATE}"
    r"|\$(?:env:)?(?:[A-Z_]+|[A-Z]+_[A-Z\d_]+|\d|(?i:[a-z_]{0,40}(?:pass|password|pwd?|secret|token|key)))"
    r"|%\w+%|(?:%(?:\(\w+\))?[svqr]:?)+|(?:[a-z]{2,4}[_-])?(?:[*•.…]+|[xX]{3,})|[^\w\s]?"
    r"|(?i:null|none|nil|undefined|true|false|redacted|n/a|todo|your[ _-][a-z _-]+|[a-z_-]+[_-]here))"
    r"|[\^~>=]{0,2}\d{1,2}\.\d{1,2}\.\d{1,2}"  # The version of a package such as jsonwebtoken.
    r"|(?:~|\.\.?|/(?:etc|home|Users|root|run|var|opt|usr|tmp|srv|path))/[\w./-]+"  # Where the secret is kept.
)
_SMALLEST_SECRET = {Kind.TOKEN: 1000, Kind.PASSWORD: 10, Kind.CUSTOM: 0}  # A smaller number is a count or a flag.
_LETTERS_AND_DIGITS = re.compile(r"[A-Za-z\d]{12,}")


def is_secret(value: str | float, kind: Kind) -> bool:
    """Whether this value is a secret, under a name of this kind."""
    if not isinstance(value, str):
        return kind in _SMALLEST_SECRET and abs(value) >= _SMALLEST_SECRET[kind]
    if kind is Kind.CUSTOM:
        return bool(value)
    if kind is Kind.PLAIN or _PLACEHOLDER.fullmatch(value.strip()):
        return False
    return kind is not Kind.MAYBE or (" " not in value and _looks_random(value))


def _looks_random(text: str) -> bool:
    """False for words joined by hyphens, such as the name of a branch."""
    return any(len(run) >= 24 or not (run.isalpha() or run.isdigit()) for run in _LETTERS_AND_DIGITS.findall(text))


_TOKENS = (
    r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",  # GitHub
    r"gl(?:pat|ptt|dt|rt)-[\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?",  # GitLab
    r"xox[abeprs]-[\w-]{10,}|xapp-\d-[\w-]{20,}",  # Slack
    r"[sr]k_(?:live|test)_\w{16,}|whsec_[A-Za-z0-9+/=]{24,}",  # Stripe
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{35,}|GOCSPX-[\w-]{28,}|ya29\.[\w.-]{30,}[\w-]",  # Google
    r"npm_[A-Za-z0-9]{36,}",
    r"hf_[A-Za-z0-9]{34,}",  # Hugging Face
    r"SG\.[\w-]{22}\.[\w-]{43,}",  # SendGrid
    r"do[opr]_v1_[a-f0-9]{64}",  # DigitalOcean
    r"shp(?:at|ca|pa|ss)_[a-fA-F0-9]{32}",  # Shopify
    r"ATATT3[\w=-]{100,}",  # Atlassian
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    r"sk-[A-Za-z0-9]{20}[\w-]*",  # OpenAI's older keys
)
# A token may follow an underscore, a colour, `\n` or `%3D`, where `\b` would not match.
_START = r"(?:^|[^A-Za-z0-9\\]|\\[nrt\\]|%[0-9A-F]{2}|\[[\d;]{0,20}[mK]|\x1b\\)"
_FORMATS = [
    Pattern(rf"{_START}(?P<secret>{'|'.join(_TOKENS)})"),
    # A JWT can fail to match only far ahead. Among the other tokens, that stretch would be read again for each.
    Pattern(rf"{_START}(?P<secret>eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w-]*(?:\.[\w-]{{8,}})*)"),
    Pattern(r"hooks\.slack\.com/services/(?P<secret>T[A-Z0-9]+/B[A-Z0-9]+/\w{20,})"),
]
# Words can have these formats too, so a match also has to look random.
_LOOSE_FORMATS = Pattern(rf"{_START}(?P<secret>sk-[\w-]{{20,}}|pypi-[\w-]{{50,}})")
_BEARER = Pattern(r"(?i)\bbearer +(?P<secret>[\w.~+/=-]{15,}[\w~+/=-])")
_WORDS = re.compile(r"[A-Z]?[a-z]{1,15}+(?:[_./-][a-z]{1,15}+)*+")
_FORMAT_HINT = re.compile(r"[\w.~+/=-]{15}")
_PASSWORDS = {
    # After a colon, digits and then a slash are a port.
    "://": re.compile(r"""://[^\s/:@"\[]*+:(?P<secret>[^\s/?#"]+(?=@[^\s@/?#"]*+(?!@))|(?!\d+[/?#])[^\s:@"]++(?=@))"""),
    "curl ": re.compile(r"""\bcurl [^\n"]{0,200}?(?<= )(?:-u ?|--user[ =])'?[^\s:"]{0,80}:(?P<secret>[^\s"'\\]++)"""),
    "sshpass": re.compile(r"""\bsshpass -p ?'?(?P<secret>[^\s"'\\]++)"""),
    "mysql": re.compile(r"""\bmysql\w{0,5} [^\n"]{0,200}?(?<= )-p'?(?P<secret>[^\s"'\\]++)"""),
}


def find_formats(text: str) -> Iterator[Span]:
    """The secrets that their own form gives away, with no name beside them."""
    if _FORMAT_HINT.search(text):
        for pattern in _FORMATS:
            yield from (Span(*span) for span in pattern.spans(text))
        yield from (Span(*span) for span in _LOOSE_FORMATS.spans(text) if _looks_random(text[slice(*span)]))
        for span in _BEARER.spans(text):
            if not _WORDS.fullmatch(text, *span) and is_secret(text[slice(*span)], Kind.TOKEN):
                yield Span(*span)
    for hint, password in _PASSWORDS.items():
        for match in password.finditer(text) if hint in text else ():
            if is_secret(match["secret"], Kind.PASSWORD):
                yield Span(*match.span("secret"))
    if "PRIVATE KEY" in text:
        yield from _find_private_keys(text)


KEY_MARKER = re.compile(r"-----(BEGIN|END) [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----")
KEY_LINE = re.compile(r"[ +-]?(?:[A-Za-z\d+/]{16,}+={0,2}|[A-Za-z\d+/]++={1,2})(?:\\n|\s)*+")
_QUOTED_KEY_LINE = re.compile(r"""(?<=["'`])(?:[A-Za-z\d+/]{16,}+={0,2}|[A-Za-z\d+/]++={1,2})(?=["'`\\])""")
_CUT_KEY = re.compile(
    r"(?: [A-Za-z\d+/=]{16,}+|(?:\r?\n|\\n)++[ \t]*+(?:\d++[\t ]++)?"
    r"""(?:(?:Proc-Type|DEK-Info|Version): [\w ,.-]++|[^\s"'`\\]++(?![ \t]++\w)))++(?:\s*+\Z)?"""
)


def _find_private_keys(text: str) -> Iterator[Span]:
    markers = list(KEY_MARKER.finditer(text))
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        if marker[1] != "BEGIN":
            continue
        body = marker.end(), following.start() if following else len(text)
        is_quoted = any(text.find(quote, *body) >= 0 for quote in "\"'`")
        if following and following[1] == "END" and not is_quoted:
            yield Span(marker.start(), following.end())
            continue
        if cut := _CUT_KEY.match(text, *body):
            yield Span(marker.start(), cut.end())
        # Source code and JSON may hold each line of a key in a string of its own.
        end = marker.end()
        for line in _QUOTED_KEY_LINE.finditer(text, *body):
            if line.start() > end + 120 or (end == marker.end() and len(line[0]) < 16):
                break
            yield Span(*line.span())
            end = line.end()
