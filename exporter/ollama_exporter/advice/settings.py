"""From settled sizes to the settings that bring them about, each made where it will take effect."""

from collections.abc import Iterator

from ollama_exporter.advice import variables
from ollama_exporter.advice.claims import Claim
from ollama_exporter.advice.served import Served
from ollama_exporter.advice.settle import Tuning
from ollama_exporter.records.prescription import Place, Setting


def on_server(name: str, value: str | int) -> Setting:
    return Setting(Place.SERVER, None, name, value)


def for_tuning(tuning: Tuning) -> list[Setting]:
    values = {
        variables.CACHE_TYPE: tuning.kv_cache_type,
        variables.FLASH_ATTENTION: 1 if tuning.flash_attention else None,
        variables.SLOTS: tuning.parallel,
        variables.CHECKPOINTS: tuning.checkpoints,
    }
    return [on_server(name, value) for name, value in values.items() if value is not None]


def for_claim(claim: Claim, size: int, server_changes: bool) -> list[Setting]:
    """With `server_changes`, a name that follows the server's context has to be given its own."""
    if claim.shared:
        return [] if size == claim.now else [on_server(variables.CONTEXT, size)]
    model = claim.models[0] if claim.models else None
    resized = size != claim.now or (claim.unites and size < claim.below)
    names = list(_names_to_change(claim, model, size)) if model and resized else []
    if model and server_changes and not claim.batched:
        names += [name for name in model.following if name not in names]
    options = {"num_ctx": size} if not (claim.batched and model and size <= (model.context or 0)) else {}
    options |= {"num_batch": size} if claim.batched else {}

    places: list[tuple[Place, str | None]] = [(Place.MODELFILE, name) for name in names]
    sent = claim.unites or (not claim.choosers.isdisjoint((Place.CLIENT, None)) and "num_ctx" in options)
    nameless = not (model and model.names)
    if resized and (nameless or (sent and (names or size != claim.now))):
        places.append((Place.CLIENT, claim.identity))
    return [Setting(place, name, key, value) for place, name in places for key, value in options.items()]


def _names_to_change(claim: Claim, model: Served, size: int) -> Iterator[str]:
    """A Modelfile also follows its clients, or the others would load the model again with the old context."""
    for name, own in model.names.items():
        if own is None and name != model.runner.name:
            own = next((load.context for load in reversed(model.loads) if load.name == name), None)
        raised = own and own < size and (size > claim.now or claim.unites or Place.CLIENT in claim.choosers)
        lowered = (
            own
            and own > size
            and (own >= claim.below or (model.has_loaded(name) and (size < claim.now or claim.unites)))
        )
        if own is None or claim.batched or raised or lowered:
            yield name
