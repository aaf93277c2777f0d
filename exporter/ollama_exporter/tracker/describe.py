"""A loaded model's figures. Settings come from its load, then from the server, then from defaults."""

from dataclasses import replace

from ollama_exporter import sizing
from ollama_exporter.records.events import Holds, ServerSettings
from ollama_exporter.records.readings import Installed, ModelInfo, Observation
from ollama_exporter.records.settings import Applied, Engine, Requested
from ollama_exporter.records.snapshot import Configured, LoadedModel, Room, Server
from ollama_exporter.records.thresholds import STUCK_AFTER
from ollama_exporter.records.versions import CLAMPS_CONTEXT, parse_version
from ollama_exporter.sizing.forecast import Forecast, forecast
from ollama_exporter.tracker.load import Load
from ollama_exporter.tracker.residents import Resident

_CAPPED_BATCH = 512


def configured_context(info: ModelInfo, server: Server) -> Configured | None:
    """What a request without num_ctx gets, after Ollama's floor and the trained length."""
    configured = Configured(info.num_ctx, "modelfile") if info.num_ctx else server.default_context
    if not configured:
        return None
    version = parse_version(server.version)
    tokens = max(configured.tokens, sizing.minimum_context(info.model, version, server.total_vram))
    ceiling = info.model.trained_context if version >= CLAMPS_CONTEXT else None
    return configured._replace(tokens=min(tokens, ceiling or tokens))


def server_requests(info: ModelInfo, server: Server, context: int) -> Requested:
    settings = server.settings or ServerSettings()
    return Requested(
        context,
        settings.parallel,
        settings.kv_cache_type,
        settings.flash_attention,
        info.num_batch,
        settings.new_engine,
        info.draft_tokens or 0,
    )


def applied_settings(info: ModelInfo, load: Load, server: Server) -> Applied | None:
    facts = load.facts
    if not facts.context:
        return None
    requested = server_requests(info, server, facts.context)
    assumed = sizing.apply(info.model, parse_version(server.version), requested, facts.engine)
    return replace(
        assumed,
        context=facts.context,
        parallel=facts.parallel or assumed.parallel,
        batch=facts.batch or assumed.batch,
        draft=facts.draft_tokens or assumed.draft,
        kv_cache_type=facts.kv_cache_type or assumed.kv_cache_type,
        flash_attention=assumed.flash_attention if facts.flash_attention is None else facts.flash_attention,
    )


def forecast_for(
    info: ModelInfo, applied: Applied, load: Load, server: Server, on_disk: int | None
) -> Forecast:
    # A runner can hold tied embeddings twice, and its log leaves out a projector.
    weights = max(on_disk or 0, sum(load.by_device(Holds.WEIGHTS).values()))
    batch = info.num_batch or (_CAPPED_BATCH if server.caps_batch(applied) else None)
    return forecast(info.model, parse_version(server.version), applied, weights, batch)


def describe(
    resident: Resident,
    seen: Observation,
    server: Server,
    installed: Installed | None,
    room: Room | None,
    last_answer: float | None,
) -> LoadedModel:
    """`last_answer` is when any request last finished: 0 for never, None if the log is not seen."""
    listed, info, process, load, faults_per_second = resident
    facts, settings = load.facts, server.settings
    # Once a model is created anew, what Ollama shows under its name is no longer what is loaded.
    replaced = bool(installed and installed.digest != listed.digest)
    on_disk = installed.size if installed else None
    applied = applied_settings(info, load, server) if info else None
    unsized = info.model.unsizable if info else "its metadata could not be read"
    unsized = unsized or (None if applied else "its context is not known")
    sized = forecast_for(info, applied, load, server, on_disk) if info and applied and not unsized else None
    configured = configured_context(info, server) if info and not replaced else None
    if configured and facts.context_reduced and facts.context:
        configured = configured._replace(tokens=facts.context)

    runner_up = bool(process) if seen.processes and seen.processes.server and (info or process) else None
    alive = runner_up is not False
    wanted_type = settings.kv_cache_type if settings and not load.embedding else None
    ignored_type = (
        wanted_type if applied and applied.kv_cache_type == "f16" and wanted_type != "f16" else None
    )
    wanted_slots = (settings.parallel or 1) if settings and not load.embedding else 1
    forced = bool(applied and applied.parallel == 1 and wanted_slots > 1)
    settings_known = bool(facts.parallel and facts.kv_cache_type) or settings is not None
    has_prompt_cache = alive and facts.engine is Engine.LLAMA_SERVER
    return LoadedModel(
        listed=listed,
        facts=facts,
        context=facts.context,
        trained_context=facts.trained_context,
        configured=configured,
        applied=applied,
        ignored_cache_type=load.ignored_cache_type or ignored_type,
        parallel_forced=facts.parallel_forced or (forced if settings else None),
        weights=load.by_device(Holds.WEIGHTS) if alive else {},
        cache=load.by_device(Holds.CACHE) if alive and (load.finished or load.registered) else {},
        gpu_ratio=_gpu_ratio(resident),
        forecast=sized,
        unsized=unsized,
        exact=bool(sized and sized.exact and settings_known and (facts.draft_tokens or not facts.has_draft)),
        room=room,
        fit=sized.largest_context(room.size) if sized and room else None,
        runner_up=runner_up,
        process=process,
        faults_per_second=faults_per_second,
        gpu_memory={
            g.id: g.processes[process.pid] for g in seen.gpus or () if process and process.pid in g.processes
        },
        prompt_cache=_prompt_cache(load) if has_prompt_cache else None,
        prompt_cache_limit=_prompt_cache_limit(resident, seen, server) if has_prompt_cache else None,
        stuck=None if last_answer is None else alive and _is_stuck(resident, seen.time, last_answer),
    )


def _gpu_ratio(resident: Resident) -> float | None:
    logged, listed = resident.load.gpu_ratio, resident.listed
    if logged is None and listed.size and listed.vram is not None:
        return min(listed.vram / listed.size, 1)
    return logged


def _prompt_cache(load: Load) -> int | None:
    """Its size is logged when a request changes it, so it is empty if the whole load was seen without."""
    return load.prompt_cache or (0 if load.announced else load.prompt_cache)


def _prompt_cache_limit(resident: Resident, seen: Observation, server: Server) -> float | None:
    if (logged := resident.load.facts.prompt_cache_limit) is not None:
        return logged
    process = seen.processes.server if seen.processes else None
    if not process or process.environment is None or not server.settings:
        return None
    configured = server.settings.prompt_cache_limit
    return sizing.DEFAULT_PROMPT_CACHE if configured is None else configured


def _is_stuck(resident: Resident, now: float, last_answer: float) -> bool:
    """The expiry moves only when a runner goes idle, so a busy one can be past it too."""
    load, expires = resident.load, resident.listed.expires
    if load.facts.engine is Engine.LLAMA_SERVER and load.last_answer:
        last_answer = load.last_answer
    return bool(expires and now - max(expires, last_answer) > STUCK_AFTER)
