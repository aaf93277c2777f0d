"""Finds where Ollama's text begins behind any prefix, by the shape of that text."""

import re

_OWN = r"time=\d{4}-\d\d-\d\dT\S{1,30} level=|\[GIN\] \d{4}/\d\d/\d\d - "
_RUNNERS = (
    r"slot {1,12}\S{1,20}: id {1,3}\d|srv {2,14}[\w()]{1,20}: "
    r"|(?:llama_(?:context|kv_cache|model_loader)|load_tensors|print_info): "
)
OWN = re.compile(_OWN)  # begins one of the server's own lines
SHAPE = re.compile(rf"{_OWN}|(?<!\w)(?:{_RUNNERS})")

LONGEST = 400
_MAX_SHAPES = 32
_IN_A_MESSAGE = re.compile(
    r"\b(?:(?:llama|llm|ggml|common)_\w+: |(?:slot|srv|cmn) +\S+: |(?:msg|prompt|content)[=:])|<\|"
    r"|(?:(?<!\S)[A-Za-z']+[,.:]? ){4}"
)
# It ends in a bar, a bracket or grep's colon, or has a name such as a pod's, and few words.
_LABEL = re.compile(
    r"(?:[\w.@/:+\\\[\]()-]++ *+){1,4}(?:\| ?|(?<=\] )|(?<=:))"
    r"|(?:\S+ )?\w++[.-](?=\S*\d)\S++ (?:[\w:.+-]+ ){0,2}"
    r"|\S++ : "  # PowerShell, before a program's first line on standard error
)
_PIECE = re.compile(r"(\d+(?!\w))|(\w*\d\w*)|( +(?=\S))|(\w+|.)", re.DOTALL)
_NOT_A_NAME = re.compile(
    r"\d{4}-\d\d-\d\dT\S*|[A-Z][a-z]{2}(?= +\d)"
    r"|\b(?:std(?:out|err)|(?i:info|warn(?:ing)?|err(?:or)?|debug))\b"
)
_NAME = re.compile(r"(?<![\w.@/-])(?=[\w.@/-]*[A-Za-z])[\w.@/-]+")


def could_be_prefix(text: str, in_doubt: bool = False) -> bool:
    """Not if it opens a quote or reads like a message, for then what follows is someone's text.

    It is `in_doubt` in a log whose other lines do without it, and must then look like a program's label.
    """
    if len(text) > LONGEST or text.count('"') % 2 or _IN_A_MESSAGE.search(text):
        return False
    return not in_doubt or bool(_LABEL.fullmatch(text))


def writer_in(prefix: str) -> str:
    """What is left of a prefix without its times, numbers and levels."""
    return " ".join(_NAME.findall(_NOT_A_NAME.sub("", prefix)))


class Prefixes:
    """Those that one log has shown, whatever their digits and padding."""

    def __init__(self) -> None:
        self._shapes: set[str] = set()
        self.pattern = "(?!)"
        self.match = re.compile(self.pattern).match

    def learn(self, prefix: str) -> None:
        if len(self._shapes) < _MAX_SHAPES and (shape := _PIECE.sub(_shape, prefix)) not in self._shapes:
            self._shapes.add(shape)
            longest_first = "|".join(sorted(self._shapes, key=len, reverse=True))
            self.pattern = f"(?>{longest_first})"
            self.match = re.compile(self.pattern).match


def _shape(piece: re.Match[str]) -> str:
    number, identifier, padding, literal = piece.groups()
    if literal:
        return "[:-]" if literal in ":-" else re.escape(literal)  # grep marks a line of context with a dash.
    return r"\d++" if number else " ++" if padding else r"[^\W\d]*+\d\w*+" if identifier else ""
