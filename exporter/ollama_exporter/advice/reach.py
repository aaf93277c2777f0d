"""Whether a context that suits one model may be set for the whole server."""

from ollama_exporter.advice import variables
from ollama_exporter.advice.claims import Claim
from ollama_exporter.advice.served import served_models
from ollama_exporter.advice.settle import Ledger, Tuning
from ollama_exporter.advice.wording import joined
from ollama_exporter.records.prescription import Place
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes, plural

_NAMED = 3


def objection(snapshot: Snapshot, model: str, context: int, tuning: Tuning) -> str | None:
    """Why not, as a clause."""
    if not variables.exists(snapshot, variables.CONTEXT):
        return "this version of Ollama has no setting for it"
    models = served_models(snapshot)
    following = [each for each in models if each.chooser is not Place.MODELFILE]
    others = [each for each in following if not each.answers_to(model)]
    sized = {model} | {name for each in models if each.setup or each not in others for name in each.names}
    if unsized := sum(not each.remote and each.name not in sized for each in snapshot.installed):
        return f"it may reach {plural(unsized, 'other model')} for which it is not known to fit"
    if lowered := [each.runner.label for each in others if (each.own or 0) > context]:
        return f"it would lower the context of {joined(lowered[:_NAMED])}"
    if not others:
        return None
    claim = Claim(following, 0, shared=True)
    spare = Ledger(snapshot, models, [claim]).spare({claim: context}, tuning)
    names = joined([each.runner.label for each in others[:_NAMED]])
    if spare is None:
        return f"it would reach {names} too, for which it is not known to fit"
    return f"it would reach {names} too, and not fit, by {format_bytes(-spare)}" if spare < 0 else None
