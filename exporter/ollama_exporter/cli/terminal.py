"""Output for people. Text from outside is never read as markup or as control codes."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ollama_exporter.records.units import printable

_PIPED_WIDTH = 160


def console(stderr: bool = False) -> Console:
    output = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not output.is_terminal:
        output.width = _PIPED_WIDTH
    if reconfigure := getattr(output.file, "reconfigure", None):
        reconfigure(errors="replace")
    return output


def text(words: str, style: str = "") -> Text:
    return Text("\n".join(map(printable, words.split("\n"))), style)


def table(*headings: str, left: tuple[int, ...] = (0,)) -> Table:
    """Columns are for numbers, but for those whose positions are in `left`."""
    columns = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        columns.add_column(heading, justify="left" if position in left else "right", overflow="fold")
    return columns


def print_commands(output: Console, commands: str, indent: str = "    ") -> None:
    """Never wrapped, so that they can be pasted."""
    for line in commands.splitlines():
        output.print(text(indent + line, "cyan"), soft_wrap=True)
