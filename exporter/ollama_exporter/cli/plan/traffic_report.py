"""A whole server sized from its traffic, for a terminal."""

from ollama_exporter.cli.plan.report import say
from ollama_exporter.cli.plan.traffic import Review, Use
from ollama_exporter.cli.terminal import console, print_prescription, table, text
from ollama_exporter.records.units import format_bytes, format_tokens


def print_review(review: Review) -> None:
    output, snapshot = console(), review.snapshot
    source = "from the traffic in its log" if snapshot.now else "from a saved log"
    say(output, f"{' '.join(filter(None, ('Ollama', snapshot.server.version)))}, sized {source}", "bold")
    output.print()
    if review.uses:
        rows = table("MODEL", "REQUESTS", "LONGEST", "CONTEXT", "99% NEED", "MEMORY", left=(0, 5))
        for use in review.uses:
            traffic = use.traffic
            rows.add_row(
                text(use.model),
                f"{traffic.requests:,}" if traffic else "0" if snapshot.visible.prompts else "?",
                f"{traffic.most:,}" if traffic else "-",
                format_tokens(use.context) if use.context else "?",
                format_tokens(use.needed) + "+" * bool(traffic and traffic.is_lower_bound)
                if use.needed
                else "-",
                text(*_memory(use)),
            )
        output.print(rows)
        output.print()
    for note in review.notes:
        say(output, note)
    if review.prescription.actions:
        say(
            output, "The prescription keeps a tenth of each context free, and also cures what `doctor` finds."
        )
        print_prescription(output, review.prescription)
    elif any(use.needed for use in review.uses):
        for note in review.prescription.notes:
            say(output, note)
        say(
            output, "There is no setting to change for this traffic. `doctor` looks for other faults.", "bold"
        )


def _memory(use: Use) -> tuple[str, str]:
    if not use.needed:
        return "", ""
    if use.cost is None:
        return "not known", ""
    if not use.cost:
        return "the same", ""
    return (
        (f"costs {format_bytes(use.cost)}", "yellow")
        if use.cost > 0
        else (f"frees {format_bytes(-use.cost)}", "green")
    )
