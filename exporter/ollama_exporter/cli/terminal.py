"""Output for people. Text from outside is never read as markup or as control codes."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ollama_exporter.advice.wording import cures, pointer, summary
from ollama_exporter.records.prescription import Change, Prescription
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


def print_paragraph(output: Console, words: str, indent: str = "  ") -> None:
    # A pipe gets each on one line, for grep.
    lines = text(words).wrap(output, output.width - len(indent)) if output.is_terminal else [text(words)]
    for line in lines:
        output.print(f"{indent}{line.plain.rstrip()}", soft_wrap=True)


def print_fix(output: Console, change: Change, prescription: Prescription) -> None:
    """The commands that change a setting stand once, in the prescription."""
    print_paragraph(output, f"Fix: {change.advice} {pointer(prescription, change)}")
    if not change.settings:
        print_commands(output, change.commands)


def print_prescription(output: Console, prescription: Prescription) -> None:
    if not prescription.actions:
        return
    output.print("\nPrescription", style="bold")
    for number, action in enumerate(prescription.actions, 1):
        print_paragraph(output, f"{number}. {action.advice} {cures(action)}")
        print_commands(output, action.commands)
    for paragraph in summary(prescription):
        print_paragraph(output, paragraph)
