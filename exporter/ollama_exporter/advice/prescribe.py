"""The one prescription for a server. Pure: the same snapshot and needs give the same answer."""

from collections.abc import Iterable, Iterator, Sequence
from types import MappingProxyType

from ollama_exporter.advice import settings, variables, wording
from ollama_exporter.advice.claims import Claim, SizeNeed, gather
from ollama_exporter.advice.commands import Commands, plan
from ollama_exporter.advice.explain import Explanation
from ollama_exporter.advice.served import served_models
from ollama_exporter.advice.settle import FEW_CHECKPOINTS, Ledger, Settlement, Tuning, settle
from ollama_exporter.records.history import Trouble
from ollama_exporter.records.names import UNKNOWN
from ollama_exporter.records.prescription import (
    Change,
    Command,
    FewerCheckpoints,
    GpuHeadroom,
    LessMemory,
    MoreContext,
    MoreSlots,
    Need,
    OneContext,
    Place,
    Prescription,
    ServerVariable,
    Setting,
    SmallerPromptCache,
    Step,
)
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes
from ollama_exporter.sizing.fit import prompt_cache_growth, safe_prompt_cache_mib


def prescribe(snapshot: Snapshot, needs: Iterable[Need]) -> Prescription:
    if not (needs := list(dict.fromkeys(needs))):
        return Prescription(MappingProxyType({}))
    models = served_models(snapshot)
    claims = gather(snapshot, models, [need for need in needs if isinstance(need, SizeNeed)])
    ledger = Ledger(snapshot, models, claims)
    settled = _settle(snapshot, ledger, needs)
    cap = _prompt_cache_cap(snapshot, ledger, settled, needs)

    changes: dict[Need, Change] = {}
    made: list[Setting] = []
    notes: list[str] = []
    server_changes = any(claim.shared and size != claim.now for claim, size in settled.sizes.items())
    for claim in claims:
        own = settings.for_claim(claim, settled.sizes[claim], server_changes)
        explanation = Explanation(
            snapshot, ledger, settled, claim, [*own, *_shared(snapshot, ledger, settled, claim, cap)]
        )
        made += explanation.settings
        notes += explanation.notes()
        for each in claim.needs:
            part = _part(snapshot, claim, each, explanation)
            changes[each] = _merged(snapshot, changes[each], part) if each in changes else part
    for need in needs:
        if need not in changes:
            if isinstance(need, MoreSlots):
                settled, changes[need] = _more_slots(snapshot, ledger, settled)
            else:
                changes[need] = _other(snapshot, need, cap, made)
            made += changes[need].settings

    resized = any(settled.tuning) or any(size != claim.now for claim, size in settled.sizes.items())
    return Prescription(
        changes=MappingProxyType(
            {
                need: change._replace(how=wording.how(snapshot, change.settings))
                for need, change in changes.items()
            }
        ),
        actions=tuple(wording.actions(snapshot, made)),
        cost=ledger.cost(ledger.models, settled.sizes, settled.tuning) if resized else None,
        spare=ledger.spare(settled.sizes, settled.tuning, settled.hopeless) if resized else None,
        notes=tuple(dict.fromkeys(notes)),
    )


def _settle(snapshot: Snapshot, ledger: Ledger, needs: Sequence[Need]) -> Settlement:
    server = snapshot.server.settings
    hoarding = any(isinstance(need, FewerCheckpoints) for need in needs)
    base = Tuning(checkpoints=FEW_CHECKPOINTS if hoarding else None)
    # A variable that another need asks for is not the settlement's to change.
    taken = {need.name for need in needs if isinstance(need, ServerVariable)}
    may_quantise = taken.isdisjoint((variables.CACHE_TYPE, variables.FLASH_ATTENTION)) and (
        not server or server.kv_cache_type in (None, "f16")
    )
    return settle(ledger, base, may_quantise, 1 if MoreSlots() in needs else _slots(snapshot, ledger))


def _slots(snapshot: Snapshot, ledger: Ledger) -> int:
    server = snapshot.server.settings
    shown = (ledger.price(model, {}, Tuning()).applied.parallel for model in ledger.models)
    return (server and server.parallel) or max(shown, default=1)


def _shared(
    snapshot: Snapshot, ledger: Ledger, settled: Settlement, claim: Claim, cap: int | None
) -> Iterator[Setting]:
    """The server's settings without which this claim would not have been met."""
    grows = settled.sizes[claim] > claim.now
    if (grows or claim.strained) and claim not in settled.hopeless:
        for setting in settings.for_tuning(settled.tuning):
            if not variables.is_set(snapshot, setting.name, setting.value):
                yield setting
    squeezes = grows and _squeezes_prompt_caches(snapshot, ledger, settled)
    if squeezes and cap is not None and not variables.is_set(snapshot, variables.PROMPT_CACHE, cap):
        yield settings.on_server(variables.PROMPT_CACHE, cap)


def _ram_after(snapshot: Snapshot, ledger: Ledger, settled: Settlement) -> int | None:
    if not snapshot.memory:
        return None
    return snapshot.memory.available - ledger.ram_cost(settled.sizes, settled.tuning)


def _squeezes_prompt_caches(snapshot: Snapshot, ledger: Ledger, settled: Settlement) -> bool:
    available = _ram_after(snapshot, ledger, settled)
    growth = sum(prompt_cache_growth(runner) or 0 for runner in snapshot.loaded)
    return available is not None and growth > max(available - snapshot.reserve, 0)


def _prompt_cache_cap(
    snapshot: Snapshot, ledger: Ledger, settled: Settlement, needs: Sequence[Need]
) -> int | None:
    caps = [need.mib for need in needs if isinstance(need, SmallerPromptCache)]
    if _squeezes_prompt_caches(snapshot, ledger, settled):
        caching = [runner for runner in snapshot.loaded if runner.prompt_cache_limit]
        held = sum(runner.prompt_cache or 0 for runner in caching)
        available = _ram_after(snapshot, ledger, settled) or 0
        caps.append(safe_prompt_cache_mib(available, held, len(caching), snapshot.reserve))
    return min(caps, default=None)


def _part(snapshot: Snapshot, claim: Claim, need: SizeNeed, explanation: Explanation) -> Change:
    own = explanation.settings
    if explanation.is_incurable(need):
        return Change(explanation.advice(need))
    if claim.needs[need] is Place.CLIENT and not isinstance(need, OneContext):
        # The Modelfile only follows the client, and cures nothing by itself.
        commands = _commands(snapshot, [each for each in own if each.place is not Place.MODELFILE])
    else:
        commands = _commands(snapshot, own)
    return Change(explanation.advice(need), commands, explanation.outcome(need), own)


def _merged(snapshot: Snapshot, first: Change, second: Change) -> Change:
    """A need that could be any of several models' has a part for each."""
    both = tuple(dict.fromkeys((*first.settings, *second.settings)))
    names = dict.fromkeys(wording.subject(each.model) if each.model else "the server" for each in both)
    advice = (
        f"It is not known which model it was, so change each that could be: {wording.joined(list(names))}."
    )
    return Change(advice if names else first.advice, _commands(snapshot, both), "", both)


def _commands(snapshot: Snapshot, made: Sequence[Setting]) -> str:
    """A request's options are no shell command, so they stand only alone."""
    actions = wording.actions(snapshot, made)
    pasted = [action for action in actions if action.settings[0].place is not Place.CLIENT] or actions
    return "\n".join(filter(None, (action.commands for action in pasted)))


def _more_slots(snapshot: Snapshot, ledger: Ledger, settled: Settlement) -> tuple[Settlement, Change]:
    slots = _slots(snapshot, ledger)
    turned_away = snapshot.history.troubles.get((Trouble.QUEUE_FULL, UNKNOWN))
    then = snapshot.server_at(turned_away and turned_away.last).settings
    if then and (then.parallel or 1) < slots:
        return settled, Change(f"The server has {slots} slots now. If this goes on, send fewer at once.")
    more = settled.tuning._replace(parallel=2 * slots)
    short = -(ledger.spare(settled.sizes, more, settled.hopeless) or 0)
    if short > 0 or any(claim.strained for claim in ledger.claims):
        reason = f"would not fit, by {format_bytes(short)}" if short > 0 else "need memory, which is short"
        return settled, Change(f"Send fewer at once, or add a server. More slots {reason}.")
    if ledger.models and ledger.cost(ledger.models, settled.sizes, more) == ledger.cost(
        ledger.models, settled.sizes, settled.tuning
    ):
        return settled, Change(
            "Send fewer at once, or add a server. Ollama gives these models only one slot."
        )
    if not snapshot.server.settings and not ledger.models:
        # Any number could be fewer than it has.
        advice = f"Send fewer at once, or raise {variables.SLOTS}, whose value was not seen."
        return settled, Change(f"{advice} Each slot takes a whole context's cache.")
    known = ledger.spare(settled.sizes, more, settled.hopeless) is not None
    advice = "Send fewer at once, or add slots. Each takes a whole context's cache, "
    advice += "and there is room for that." if known else "and it is not known whether that fits."
    return settled._replace(tuning=more), _variable(snapshot, advice, variables.SLOTS, 2 * slots)


def _other(snapshot: Snapshot, need: Need, cap: int | None, made: Sequence[Setting]) -> Change:
    commands = Commands.of(snapshot)
    raise_limit = f" Or raise {commands.dialect.limit}."
    match need:
        case SmallerPromptCache(mib, under_limit):
            advice = (
                "Cap the prompt cache, which /api/ps does not count and which grows with each new prompt."
            )
            advice += " The cap is in MiB for each runner; 0 turns it off." + raise_limit * under_limit
            return _variable(snapshot, advice, variables.PROMPT_CACHE, mib if cap is None else cap)
        case FewerCheckpoints(_, under_limit):
            advice = "Keep fewer context checkpoints. Each slot may hold 32 in RAM, beside the prompt cache."
            return _variable(
                snapshot, advice + raise_limit * under_limit, variables.CHECKPOINTS, FEW_CHECKPOINTS
            )
        case ServerVariable(advice, name, value):
            value = next((each.value for each in made if each.name == name), value)
            return _variable(snapshot, advice, name, value)
        case Step(advice, command, operand):
            lines = commands.spell(command, operand) if command else ""
            return Change(advice if lines else _as_sentence(advice), lines)
        case MoreContext(model) | OneContext(model) | LessMemory(str(model)) | GpuHeadroom(str(model)):
            return Change("The context that applied is not known. See which would fit:", plan(model))
        case LessMemory(_, _, True):
            return Change(f"It is not known which model took the memory. Run fewer at once.{raise_limit}")
        case _:
            advice = (
                "It is not known which model took the memory. Run fewer at once, or see what else holds it:"
            )
            lines = (
                commands.spell(Command.SHOW_PROCESSES)
                if isinstance(need, LessMemory) and not need.on_gpu
                else ""
            )
            return Change(advice, lines or plan(None))


def _variable(snapshot: Snapshot, advice: str, name: str, value: str | int) -> Change:
    if not variables.exists(snapshot, name):
        return Change("This version of Ollama has no setting for that. Upgrade it, or use less memory.")
    if variables.is_set(snapshot, name, value):
        return Change(f"{name} is already set as it should be.")
    setting = settings.on_server(name, value)
    return Change(_as_sentence(advice), _commands(snapshot, [setting]), "", (setting,))


def _as_sentence(advice: str) -> str:
    return advice.removesuffix(":") + "." * advice.endswith(":")
