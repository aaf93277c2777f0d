"""The setup of a runner. Settings come from the runner, then from the server, then defaults."""

from dataclasses import replace

from ollama_exporter.records.price import Setup
from ollama_exporter.records.readings import ModelInfo
from ollama_exporter.records.runner import Runner, RunnerFacts
from ollama_exporter.records.settings import Applied, Engine
from ollama_exporter.records.snapshot import Server
from ollama_exporter.records.units import GIB, MIB
from ollama_exporter.sizing.cache import cells, kv_cache_bytes
from ollama_exporter.sizing.from_log import described_model, logged_cache, measured_model
from ollama_exporter.sizing.price import price_as, setup_for
from ollama_exporter.sizing.settings import apply

_TOLERANCE = 0.02
_MORE_CHECKPOINTS = 1.4  # times the prediction. A chat template can add one to the usual three.
_DISAGREES = "the cache in the log is not the size that the rules give, so the log's is used"
_FROM_LOG = "it is worked out from the log alone"


def applied_to(facts: RunnerFacts, context: int, setup: Setup) -> Applied:
    requested = replace(setup.requested, context=context, parallel=facts.parallel or setup.requested.parallel)
    assumed = apply(setup.model, setup.version, requested, facts.engine, gpu_flash=setup.gpu_flash)
    return replace(
        assumed,
        context=context,
        parallel=facts.parallel or assumed.parallel,
        batch=facts.batch or assumed.batch,
        draft=facts.draft_tokens or assumed.draft,
        kv_cache_type=facts.kv_cache_type or assumed.kv_cache_type,
        flash_attention=assumed.flash_attention if facts.flash_attention is None else facts.flash_attention,
    )


def setup_of(runner: Runner, info: ModelInfo, server: Server, weights: int, applied: Applied) -> Setup:
    """Where the runner's log and the rules disagree, the log wins."""
    setup, logged = setup_for(info, server, weights, applied), runner.logged
    setup = setup._replace(
        host_weights=logged.host_weights,
        draft_cell=logged.draft_cache // max(cells(info.model, applied)[0], 1),
    )
    is_current = runner.ps or (runner.started or 0) >= (server.started or 0)
    if is_current and server.settings and (server.settings.parallel or 1) > 1 and runner.facts.parallel:
        setup = setup._replace(one_slot=runner.facts.parallel == 1)
    if not runner.failure and not agrees(runner, setup, applied):
        predicted = kv_cache_bytes(setup.model, setup.version, applied)
        scale = sum(runner.cache.values()) / predicted if predicted else 1
        setup = setup._replace(cache_scale=scale, doubt=_DISAGREES)
    if (runner.checkpoints or 0) > _MORE_CHECKPOINTS * price_as(setup, applied).checkpoints:
        setup = setup._replace(hoards_checkpoints=True)
    return setup


def as_shown_by(running: Setup, setup: Setup) -> Setup:
    """A setup for a new load, with what a runner of the same model has shown."""
    return setup._replace(
        one_slot=running.one_slot,
        host_weights=running.host_weights,
        cache_scale=running.cache_scale,
        draft_cell=running.draft_cell,
        hoards_checkpoints=running.hoards_checkpoints,
        doubt=running.doubt,
    )


def agrees(runner: Runner, setup: Setup, applied: Applied) -> bool:
    """Whether the rules give the logged cache, within the log's rounding. True if none is logged."""
    predicted, logged = kv_cache_bytes(setup.model, setup.version, applied), sum(runner.cache.values())
    rounding = MIB * len(runner.cache)
    if applied.engine is Engine.OLLAMA:
        rounding += sum(GIB // 20 for size in runner.cache.values() if size >= GIB)
    return not logged or abs(logged - predicted) <= _TOLERANCE * predicted + rounding


def setup_from_log(runner: Runner, server: Server, witness: Runner) -> Setup | None:
    """`witness` is the load of the same weights that got furthest, which may be the runner itself."""
    weights = max(sum(witness.weights.values()), witness.logged.file_size or 0)
    if not weights or not runner.context or not witness.context:
        return None
    model = described_model(witness)
    info = ModelInfo(runner.facts.weights, model, None, None, None)
    setup = setup_for(info, server, weights)
    seen = applied_to(witness.facts, witness.context, setup)
    # A load that failed may have logged only the first of its caches.
    if model.unsizable or not (witness.failure or agrees(witness, setup, seen)):
        if not (measured := measured_model(model, witness, seen)):
            return None
        info = info._replace(model=measured)
    applied = applied_to(runner.facts, runner.context, setup)
    own = setup_of(runner._replace(cache={}), info, server, weights, applied)
    predicted = kv_cache_bytes(info.model, own.version, seen)
    scale = logged_cache(witness) / predicted if predicted and info.model is not model else 1
    return own._replace(cache_scale=scale, host_weights=witness.logged.host_weights, doubt=_FROM_LOG)
