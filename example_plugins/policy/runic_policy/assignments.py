"""Finds the values that a text gives to secret names, as in `password = "hunter2"`, whatever the language.

An assignment is read in three steps: the name, the separator and the value. A quoted value is a secret unless it is a
placeholder. A bare one may also be a type, an expression or a sentence, and those are left alone.

Time is linear: each pattern looks only a bounded way ahead, or the search goes on from where the pattern ended.
"""

import re
from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from runic_policy.known_secrets import NAME_HINT, TEMPLATE, Kind, Span, is_secret, words_of

_QUOTE = r"""(?:\\{0,15}["'`]|&quot;)"""
_TYPE = (
    r"(?:&(?:'\w+[ ])?(?:mut[ ])?|\*|\[\])?[A-Za-z_][\w.:]{0,60}+(?:\[(?:[^\n=]|\b=){0,120}\]|<[^\n=]{0,120}>)?[?!]?"
)
_PRIMITIVE = (
    r"(?:&(?:'\w+[ ])?|\*|\[\])?(?:(?i:str|string|text|bytes?|int|integer|number|float|bool|boolean|any|unknown|object"
    r"|dict|list|varchar|char)|Secret(?:Str|String|Bytes)|[ui](?:8|16|32|64))"
)
_SEPARATOR = re.compile(
    rf"""
      {_QUOTE}?,?\s{{1,40}}(?P<quote>{_QUOTE}?)(?i:value)(?P=quote)[ ]?[:=][ ]?(?P<pair>)  # name: PASSWORD, value: x
    | (?:\??:[ ]?{_TYPE}(?:[ ]?\|[ ]?{_TYPE}){{0,4}}[ ]++=|:[ ](?:{_PRIMITIVE}|"{_PRIMITIVE}"[ ])=
        |:[ ]?{_TYPE}=(?=["'])
        |[ ](?:As[ ])?{_PRIMITIVE}[ ]=|\[\w{{0,20}}\][ ]?=|[ ]\{{[ ]get;[ \w;]{{0,20}}\}}[ ]=
      )(?![=>])[ ]*+(?P<typed>)                                                # password: str = x
    | (?P<closer>{_QUOTE}\]?|\*\*|__|\*|</\w{{1,8}}>)?
      (?P<sign>[ \t]*+(?:=>|:=|\?=|<-(?=[ ])|[=!]==?(?=[ ]?["'])|=(?![=~])|:(?!:)|\N{{FULLWIDTH COLON}}))
      (?:(?:\*\*|__|\*)(?=[ ])|</\w{{1,8}}>)?(?P<gap>[ \t]*+)                  # "password": x, **Password:** x
    | (?:[ ][\w:]{{1,20}}="[^"\n]{{0,80}}"){{0,4}}>(?P<element>)               # <password>x</password>
    | (?:\(|{_QUOTE},[ ]?)(?={_QUOTE})(?P<call>)                               # setPassword("x")
    | [ ](?:is|was|\|):?[ ]++(?P<prose>)                                       # The password is x
    | (?:[ ](?i:by))?[ \t]++(?P<space>)                                        # --password x
    """,
    re.VERBOSE,
)
_NAME_END = re.compile(r"[\w-]*+")
_LINE_START = re.compile(r"[\s\d>#*+|`_:.→-]*+(?:export |[\w./-]*[.:]|(?:[A-Za-z]+ ){1,2}(?<=[A-Z][A-Z] ))?")
_TAKES_NEXT_WORD = re.compile(r"(?:(?:^|\s)--|\b(?:ENV|ARG|setenv|set -g?x|login \S+|configure set) +)$")
_TAKES_NEXT_STRING = re.compile(r"(?:#define|\b(?i:with|encrypted|login)) +$")
_SETTER = re.compile(r"""(?i)\b(?:set|put|add|define)\w*\(["']$""")
_CONDITION = re.compile(
    r"""(?: \? ["']?|\bcase ["']?|^\s*(?:if|elif|while) (?:not )?|\blambda |\) -> [\w.]*|^\s*class )$"""
)
_DECLARATION = re.compile(r"(?:\b(?:const|let|var|val|final|mut|[Ss]tring|if|while) +\(?|\b(?:self|this)\.|\$|->)$")

# What may stand between the separator and a quoted value: `SecretStr(`, or a look-up that has a default.
_WRAPPER = re.compile(
    r"""(?:new[ ])?(?:Secret\w{0,6}(?:::new)?|Some|String(?:::from)?|str|bytes|\[\]byte|Buffer\.from|Field)
        \((?:default=)?
      | [\w.]{0,40}(?i:get|getenv|env|fetch)\(["'][\w.-]{1,80}["'],[ ]?(?:default=)?
      | [\w.]{1,80}(?:[(\[]["'][\w.-]{1,80}["'][)\]])?[ ](?:\|\||\?\?|\?:|or)[ ]
      | [(\\]?\r?\n[ \t]++(?=["'](?!["'])[^\n:=]{1,4000}+(?:\n|\Z))
      | [bBrRuUfFL@$]{1,2}(?=["'])""",
    re.VERBOSE,
)
_OPENING_QUOTE = re.compile(r'"""' rf"|'''|{_QUOTE}")
_SCHEME = re.compile(r"(?i:bearer|basic|token|digest|negotiate|ntlm|bot|apikey|oauth|aws4-hmac-sha256) ++")
_SHELL_DEFAULT = re.compile(r"\$\{\w{1,80}:?[-=](?P<value>[^{}\n]{1,200})\}")
_TEMPLATE = re.compile(rf"(?:{TEMPLATE})(?![\w$@!%])")
_JOINT = re.compile(r"""(?: ?\+\s++|\r?\n[ \t]++(?=["'][^\n:=,]{1,4000}+\n))(?=["'])""")  # "hun" + "ter2"
_LIST_ITEM = re.compile(r"""[\[,]\s*+(?=["'])""")
_BLOCK = re.compile(r"(?P<style>[|>][+-]?)?\r?\n(?P<margin>[+-]?[ \t]++)(?=\S)")
_BLOCK_LINE = re.compile(r"[^\n]++\n?|\n")
_BLOCK_VALUE = re.compile(r"(?:- )?(?P<value>[^\s:(\[{]++)(?=\r?\n|\Z)")
_ELEMENT_TEXT = re.compile(r"\s*+(?:<!\[CDATA\[)?(?P<value>[^<\n]{1,4000}?)(?:\]\]>)?\s{0,80}</")
_NUMBER = re.compile(r"-?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?(?=[\s,}\]]|\Z)")

_NEXT_FIELD = rf"""[&;,]{_QUOTE}?[A-Za-z_][\w.-]{{0,40}}(?: \w{{1,20}})?{_QUOTE}?[=:]|\\n\w{{1,40}}[=:]|</|<br"""
_WORD = re.compile(rf"(?:(?!{_NEXT_FIELD})\S)++")
_ENV_WORD = re.compile(r"(?:\\ |(?!; |;\w{1,40}=|\\n\w{1,40}=)\S)++")
_QUERY_WORD = re.compile(r"""[^\s&#"'<>\\]++""")
_MORE_WORDS = re.compile(r"(?: (?![#(|—–-]|//|[\w.-]{1,40}[=:])\S++)++")  # noqa: RUF001
_PLAIN_WORDS = re.compile(r"(?: [A-Za-z\d]++)++(?=[;\r\n]|\Z)")
_REST_OF_HEADER = re.compile(r"""[\w.%!#$*+~-]{1,200}=(?![\s=]|\Z)(?:[^\r\n"\\]|(?<==)"[^\r\n"]*+")*+""")

_EXPRESSION = re.compile(
    r"""(?:null|None|nil|undefined|[Tt]rue|[Ff]alse)[,;)\]}]
      | [A-Za-z_]{1,60}+[ ](?:[+%?]|\|\||&&|\?\?)[ ]
      | (?:await|new|yield|lambda|function|async|typeof|not|try|if)[ (]|!(?:Ref|Sub|GetAtt|secret|vault|env)\b
      | [&*$(\[]?[A-Za-z_][\w$]{0,60}+(?:(?:\??\.|::|->)[A-Za-z_]\w{0,60}+){0,8}+!?
        [(\[](?:[bfr]?["']|[\r\n]|\[\w|[)\]](?!\w)|\Z
          |[\w.&*$:-]{1,80}+(?:[(\[=]|,[ ]|[ ][a-z+*%/-]|[)\]](?![\w!@#$%^&*])))
      | [(\[{](?:\s|\Z|["'(\[{]|[)\]}](?!\w)|[A-Za-z_.]{1,40}+(?:[ ,:]|[)\]](?!\w)))""",
    re.VERBOSE,
)
_DECLARED_TYPE = re.compile(
    rf"(?:{_PRIMITIVE}(?:\[\]|\?)?|[A-Z][A-Za-z.]{{1,40}}<[\w&', <>\[\]]{{1,80}}>)(?=[\s,;)|}}]|\Z)"
    r"|(?!My|Super|Top|Test|Some)(?:[A-Z]{1,5}+[a-z]{1,20}+\d{0,5}+){0,4}"
    r"(?:Token|Type|Key|Credentials?|Secret(?=[,;)]))T?\??(?=[\s,;)]|\Z)"
    r"|(?:[A-Z][a-z]{1,20}){1,4}(?= \| |\) ?(?:->|=>|[:{]))"
)
_IDENTIFIER = re.compile(r"[&*$:@]?[A-Za-z_]++(?:(?:\??\.|::|->)[A-Za-z_]++)*+[!?]?")
_VARIABLE_WORD = re.compile(
    r"pass|password|passwd|pwd?|secret|tok|token|key|auth|cookie|value|val|text|input|hash|str|result"
)
_OBJECTS = re.compile(r"\$?(?:self|this|os|process|env|config|cfg|settings|args|opts|options|var|req|request|data)\W")
_PASSWORD_STARTS = ("my", "super", "top", "very", "test", "dummy", "admin", "root", "secret", "strong", "some")
_SENTENCE = re.compile(
    r"(?i:(?:an?|the|your|must|should|cannot|can|is|was|has|not|no|too|please|use|used|see|at|for|to|and|or|if|in|on"
    r"|from|with|this|expected|(?:password|token) (?:to|for|of|used)) [\w`]"
    r"|(?:required|optional|missing|invalid|incorrect|expired|unset|empty|enabled|disabled|yes|no"
    r"|on|off|read|write|inherit|permission|error|failed|ok)(?:[.,)]?(?:\s|\Z)))"
)
_TWO_WORDS = re.compile(r"[a-z]{1,10} [a-z]{1,20}(?:\s|\Z)")
_YAML_WORD = re.compile(r"(?:(?!</|<br)\S)++")
_CLOSERS = {")": "(", "]": "[", "}": "{", ">": "<"}


@dataclass
class _Assignment:
    text: str
    before: str  # The line up to the name.
    name: str
    kind: Kind
    separator: re.Match[str]
    end: int = 0  # How far the text has been read.

    @property
    def sign(self) -> str:
        return (self.separator["sign"] or "").strip()

    @property
    def is_tight(self) -> bool:
        """`NAME=value`, as in a shell or a URL."""
        return self.separator[0] == "="

    def secrets(self) -> Iterator[Span]:
        text, start = self.text, self.separator.end()
        if self.separator["element"] is not None:
            if element := _ELEMENT_TEXT.match(text, start):
                yield from self._checked(*element.span("value"))
            return
        wrapper = _WRAPPER.match(text, start)
        if quote := _OPENING_QUOTE.match(text, wrapper.end() if wrapper else start):
            yield from self._quoted(quote)
            while (joint := _JOINT.match(text, self.end)) and (quote := _OPENING_QUOTE.match(text, joint.end())):
                yield from self._quoted(quote)
        elif text.startswith("[", start) and _LIST_ITEM.match(text, start):
            while (item := _LIST_ITEM.match(text, start)) and (quote := _OPENING_QUOTE.match(text, item.end())):
                yield from self._quoted(quote)
                start = self.end
        elif self.sign == ":" and not self.separator["closer"] and (block := _BLOCK.match(text, start)):
            yield from self._block(block)
        elif self.separator["space"] is None or _TAKES_NEXT_WORD.search(self.before):
            yield from self._bare(start)

    def _checked(self, start: int, end: int) -> Iterator[Span]:
        self.end = max(self.end, end)
        if default := _SHELL_DEFAULT.fullmatch(self.text, start, end):
            start, end = default.span("value")
        if is_secret(self.text[start:end], self.kind):
            yield Span(start, end)

    def _quoted(self, quote: re.Match[str]) -> Iterator[Span]:
        start = quote.end()
        content = _content_pattern(quote[0]).match(self.text, start)
        assert content  # Its last alternative matches any text.
        self.end = content.end() + len(quote[0])
        if self.name.lower().endswith("authorization") and (scheme := _SCHEME.match(self.text, start, content.end())):
            start = scheme.end()
        if not (quote[0] == "`" and self.is_tight and " " in content[0]):  # A shell runs that command.
            yield from self._checked(start, content.end())

    def _block(self, block: re.Match[str]) -> Iterator[Span]:
        """A YAML value on the lines below its name."""
        text, start, margin = self.text, block.end(), block["margin"]
        if not _LINE_START.fullmatch(self.before) or len(margin) <= len(self.before) - len(self.before.lstrip()):
            return
        if block["style"]:
            end = start
            for line in _BLOCK_LINE.finditer(text, start):
                if line.start() > start and line[0].strip() and not line[0].startswith(margin):
                    break
                end = line.start() + len(line[0].rstrip()) if line[0].strip() else end
            yield from self._checked(start, end)
        elif not self.name.lower().endswith("secrets"):  # Compose and Kubernetes list only names there.
            while item := _BLOCK_VALUE.match(text, start):
                quote = _OPENING_QUOTE.match(text, item.start("value"))
                yield from self._quoted(quote) if quote else self._checked(*item.span("value"))
                following = _BLOCK.match(text, item.end())
                if not following or following["margin"] != margin:
                    break
                start = following.end()

    def _bare(self, start: int) -> Iterator[Span]:
        text, name = self.text, self.name.lower()
        is_like_json = self.sign != "=" and '"' in self.separator[0]
        if is_like_json and text.startswith(("{", "["), start):
            return
        if number := _NUMBER.match(text, start):
            if len(number[0]) < 4 and not is_secret(float(number[0]), self.kind):
                return
            if is_like_json:  # It has no bare text.
                yield Span(*number.span(), "0")
                return
        scheme = _SCHEME.match(text, start) if self.kind is Kind.TOKEN else None
        start = scheme.end() if scheme else start
        if name.endswith(("cookie", "authorization")) and self.sign == ":":
            if header := _REST_OF_HEADER.match(text, start):
                yield from self._checked(*header.span())
                return
            if name.endswith("cookie"):
                return
        is_variable = self.is_tight and self.name.isupper() and bool(_LINE_START.fullmatch(self.before))
        if _TEMPLATE.match(text, start) or (not is_variable and self._is_code_or_prose(start)):
            return
        is_query = self.is_tight and self.before.endswith(("?", "&", "&amp;"))
        is_yaml = self.separator[0] == ": " and _LINE_START.fullmatch(self.before)
        pattern = _QUERY_WORD if is_query else _ENV_WORD if is_variable else _YAML_WORD if is_yaml else _WORD
        if not (word := pattern.match(text, start)):
            return
        self.end = word.end()
        value = word[0] if is_variable else self._without_punctuation(word[0])
        if not is_secret(value, self.kind) or (not is_variable and self._is_reference(value, start + len(value))):
            return
        if self.separator["prose"] is not None and not re.search(r"[A-Za-z]\S?\d|\d[A-Za-z]", value):
            return
        more = self._more_words(word) if value == word[0] and not is_query else None
        yield from self._checked(start, start + len(value + (more[0].rstrip(",;") if more else "")))

    def _is_code_or_prose(self, start: int) -> bool:
        text = self.text
        if _EXPRESSION.match(text, start):
            return True
        if not self.sign:
            is_option_or_metavar = text.startswith(("-", self.name.upper().replace("-", "_")), start)
            return is_option_or_metavar or bool(_SENTENCE.match(text, start))
        if self.is_tight:
            return False
        if self.kind is Kind.TOKEN and _TWO_WORDS.match(text, start):  # A token has no spaces.
            return True
        return bool(_SENTENCE.match(text, start) or _DECLARED_TYPE.match(text, start))

    def _without_punctuation(self, word: str) -> str:
        """Leave out the end of the list, call or sentence that the value stands in."""
        if word.startswith("**") and word.endswith("**"):
            return word
        end = len(word)
        while end > max(0, len(word) - 8):
            last = word[end - 1]
            is_closer = last in _CLOSERS and _CLOSERS[last] in self.before and _CLOSERS[last] not in word
            is_closer = is_closer or (last in "\"'`*" and last in self.before and last not in self.separator[0])
            ends_sentence = last == "." and self.separator["prose"] is not None
            if not (is_closer or ends_sentence or last in ",;" or (last in "):" and word[:end].rstrip("):").isalpha())):
                break
            end -= 1
        return word[:end]

    def _is_reference(self, value: str, end: int) -> bool:
        """Whether the value is the name of a variable, as in `connect(password=db_password)`."""
        if not any(map(str.isalnum, value)):
            return len(value) < 4
        if not _IDENTIFIER.fullmatch(value) or not (words := words_of(value)):
            return False
        if self.separator["typed"] is not None or self.sign == ":=" or _DECLARATION.search(self.before):
            return True
        after = self.text[end : end + 2]
        in_code = after.startswith((",", ")", " }")) or (after.startswith(";") and not self.is_tight)
        is_spaced = self.sign in ("=", "=>") and not self.is_tight
        # A config file indents by a tab or two spaces at most, and has only the name before the sign.
        if is_spaced and self.before.startswith("    ") and (self.before.strip() or value.lower() in self.name.lower()):
            return True
        is_like_variable = bool(_VARIABLE_WORD.fullmatch(words[-1]))
        if "." in value or "::" in value or "->" in value:
            return is_like_variable or bool(_OBJECTS.match(value)) or (is_spaced and self.before.isspace())
        if len(words) > 1:
            is_like_variable |= in_code and any(map(_VARIABLE_WORD.fullmatch, words))
            return is_like_variable and (in_code or is_spaced or value.isupper()) and words[0] not in _PASSWORD_STARTS
        if words[0] in ("password", "secret", "pass"):  # These are common passwords too.
            return (in_code and words[0] == words_of(self.name)[-1]) or value[0] in ":@"
        return (in_code or is_spaced) and (is_like_variable or len(value) < 3)

    def _more_words(self, word: re.Match[str]) -> re.Match[str] | None:
        """The rest of a passphrase."""
        text, end = self.text, word.end()
        if self.kind is not Kind.PASSWORD or not self.sign or not text.startswith(" ", end):
            return None
        if not word[0].isalpha() and (self.is_tight or _SENTENCE.match(text, end + 1)):
            return None
        if _LINE_START.fullmatch(self.before) and not self.is_tight:
            return _MORE_WORDS.match(text, end)
        may_have_spaces = self.before.endswith(";") or _LINE_START.fullmatch(self.before) or "phrase" in self.name
        return _PLAIN_WORDS.match(text, end) if may_have_spaces else None


@cache
def _content_pattern(quote: str) -> re.Pattern[str]:
    """Matches from after this opening quote to its closing one. If there is none, it matches the rest of the line."""
    mark, depth = quote[-1], quote.count("\\")
    if quote in ('"""', "'''"):
        return re.compile(rf"(?s).*?(?={quote}|\Z)")
    if quote == "&quot;":
        return re.compile(r'(?:(?!&quot;)[^\n"])*+')
    if depth:  # Each round of escaping doubles the backslashes, and adds one to a quote.
        return re.compile(
            rf"(?:\\{{{2 * depth + 2}}}|\\{{{2 * depth + 1}}}{mark}|(?!\\{{{depth}}}{mark})[^\n{mark}])*+"
        )
    character = rf"[^{mark}\\\r\n]|\\.|{mark}{mark}(?=\w)"
    several_lines = rf"[^{mark}]*+(?<![=:( ])(?={mark}[,;]?(?:\r?\n|\Z))"
    return re.compile(rf"(?:{character})*+(?={mark})|{several_lines}|[^\r\n{mark}]*+")


def find_assigned(text: str, strings: list[tuple[int, int]], kind_of: Callable[[str], Kind]) -> Iterator[Span]:
    """The secrets that follow their names. `strings` are the quoted parts of the text, which are searched apart."""
    position = 0
    while hint := NAME_HINT.search(text, position):
        position = hint.end()
        index = bisect(strings, (position, 0)) - 1
        if index >= 0 and position < strings[index][1]:
            continue
        line = text[max(0, hint.start() - 120) : position].rpartition("\n")[2]
        name_end = _NAME_END.match(line[::-1])
        assert name_end  # It matches any text.
        name = name_end[0][::-1].lstrip("-_")
        before = line[: len(line) - len(name)]
        if name.endswith("__") and before.endswith("__"):  # Bold, in Markdown.
            name, position = name[:-2], position - 2
        kind = _kind_in_context(name, before, kind_of)
        if kind and (separator := _SEPARATOR.match(text, position)) and _assigns(before, name, kind, separator):
            assignment = _Assignment(text, before, name, min(kind, Kind.PASSWORD), separator)
            yield from assignment.secrets()
            position = max(position, assignment.end)


def _kind_in_context(name: str, before: str, kind_of: Callable[[str], Kind]) -> Kind:
    if name.lower() == "key" and before.endswith(" "):  # API key
        return kind_of(f"{before[:-1].rpartition(' ')[2]} {name}")
    if name.lower() == "token" and before.lower().endswith(("unexpected ", "next page ", "continuation ")):
        return Kind.PLAIN
    if name.upper() == "IDENTIFIED" or (name == "PWD" and before.endswith(";")):  # SQL, and ODBC.
        return Kind.PASSWORD
    is_signature = name.lower() in ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")
    return Kind.MAYBE if is_signature and before.endswith(("?", "&")) else kind_of(name)


def _assigns(before: str, name: str, kind: Kind, separator: re.Match[str]) -> bool:
    """Whether this separator gives the name a value, here."""
    if separator["element"] is not None:
        return before.endswith(("<", ":"))
    if separator["call"] is not None:
        return name.lower().startswith(("set", "with")) if separator[0] == "(" else bool(_SETTER.search(before))
    if separator["space"] is not None:
        is_sql = separator[0].lower().startswith(" by") or name == "PASSWORD"
        return is_sql or bool(_TAKES_NEXT_WORD.search(before) or _TAKES_NEXT_STRING.search(before))
    if "|" in separator[0] and separator["prose"] is not None:
        return "|" in before
    sign = (separator["sign"] or "").strip()
    if sign == ":":
        is_path_or_arn = before.endswith("/") or (before.endswith(":") and not separator["gap"])
        return not (is_path_or_arn or _CONDITION.search(before) or before.endswith("${"))
    return kind is Kind.PASSWORD or not sign.startswith(("==", "!="))
