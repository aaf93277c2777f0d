"""Says what the settlement means for one need."""

from collections.abc import Iterator, Sequence

from ollama_exporter.advice import variables
from ollama_exporter.advice.claims import Claim, SizeNeed, holding, step
from ollama_exporter.advice.commands import Commands, request_options
from ollama_exporter.advice.settle import Ledger, Settlement, largest_below_floor
from ollama_exporter.advice.wording import joined, subject
from ollama_exporter.records.prescription import (
    GpuHeadroom,
    LessContext,
    LessMemory,
    MoreBatch,
    MoreContext,
    OneContext,
    Place,
    Setting,
)
from ollama_exporter.records.snapshot import Snapshot
from ollama_exporter.records.units import format_bytes, plural

_KEEP = "As it is, it is slower but loses no text. Free GPU memory, or use a smaller model or quantisation."


class Explanation:
    """Of one claim. `settings` are its own, and those of the tuning that it depends on."""

    def __init__(
        self,
        snapshot: Snapshot,
        ledger: Ledger,
        settled: Settlement,
        claim: Claim,
        settings: Sequence[Setting],
    ) -> None:
        self._snapshot, self._ledger, self._settled, self._claim = snapshot, ledger, settled, claim
        self._size, self.settings = settled.sizes[claim], tuple(settings)
        self._what = "batch" if claim.batched else "context"
        self._model = claim.models[0] if claim.models and not claim.shared else None
        self._on_gpu = any(model.room and model.room.on_gpu for model in claim.models)

    def is_incurable(self, need: SizeNeed) -> bool:
        """No context gives the memory that it asks for."""
        overflows = bool(self._model and self._model.overflows and not self._claim.strained)
        if isinstance(need, LessMemory) and need.on_gpu and overflows:
            return True
        return isinstance(need, LessMemory | GpuHeadroom) and self._claim in self._settled.hopeless

    def advice(self, need: SizeNeed) -> str:
        sentences = [] if self.is_incurable(need) else [*self._tuning(), *self._resizing(need)]
        match need:
            case LessMemory() | GpuHeadroom():
                sentences = [*self._on_shortage(need, bool(sentences)), *sentences]
                sentences += self._on_cutting()
                if isinstance(need, LessMemory) and need.under_limit:
                    sentences.append(f"Or raise {Commands.of(self._snapshot).dialect.limit}.")
                if isinstance(need, GpuHeadroom):
                    sentences.append("Unloading other models from the GPU frees memory too.")
            case MoreContext() | MoreBatch():
                sentences += self._on_growth(need, bool(sentences))
            case OneContext():
                one = f"num_ctx {self._size}" if self._size < self._claim.below else "the same num_ctx"
                agree = f"Make every client send {one} or none; /v1 clients cannot send any."
                sentences = [agree, *sentences]
            case LessContext():
                sentences = sentences or [f"Keep its context of {self._size:,}."]
        return " ".join(sentences)

    def outcome(self, need: SizeNeed) -> str:
        """With a leading space, or empty."""
        claim, size = self._claim, self._size
        if isinstance(need, LessContext):
            saved = -(self._cost(size) or 0)
            return f" {size:,} would hold it and free {format_bytes(saved)}." if saved > 0 else ""
        if not isinstance(need, MoreContext | MoreBatch) or not need.tokens:
            return ""
        if claim.trained and need.tokens >= claim.trained:
            return f" The model was trained for only {claim.trained:,}."
        least = holding(need.tokens, claim.trained)[0]
        # Where the log shows only that the limit was reached, the text may be of any length.
        limit = need.context if isinstance(need, MoreContext) else need.batch
        would = "may" if need.tokens == limit else "would"
        if size < least:
            return f" {least:,} {would} hold it, but {self._obstacle(least)}."
        if not self.settings:
            return f" Its {self._what} is now {size:,}, which holds it."
        cost = self._cost(size)
        if cost is None:
            return f" {size:,} {would} hold it."
        costs = f"costs {format_bytes(cost)} more" if cost >= 0 else f"frees {format_bytes(-cost)}"
        if not self._ledger.is_priced(claim):
            return f" {size:,} {would} hold it and {costs}."
        if cost < 0:
            return f" {size:,} {would} hold it and fits."
        if any(model.overflows for model in claim.models):
            return f" {size:,} {would} hold it, {costs} and fits in RAM, where part of the model already is."
        tuned = " with the server's new settings" * any(self._tuning())
        return f" {size:,} {would} hold it, {costs} and fits{tuned}."

    def notes(self) -> Iterator[str]:
        claim = self._claim
        name = "the server" if claim.shared else subject(claim.identity)
        if claim not in self._settled.hopeless and self._size < claim.least and not claim.strained:
            yield f"The traffic of {name} needs {claim.least:,}, but {self._obstacle(claim.least)}."
        if self._size < claim.traffic:
            yield f"The traffic of {name} needs {claim.traffic:,}, so {self._size:,} will cut some of it."
        if self._size in (claim.now, claim.proven):
            return
        if not self._ledger.is_priced(claim):
            yield f"Whether {self._size:,} fits is not known for {name}."
        elif claim.shared and self._size > claim.now:
            if self._snapshot.now is None:
                yield "The server's context may not fit models that this log does not show."
            elif unsized := self._unsized():
                yield f"The server's context may also reach {plural(unsized, 'model')} of unknown size."

    def _unsized(self) -> int:
        sized = {name for model in self._ledger.models for name in model.names}
        return sum(not model.remote and model.name not in sized for model in self._snapshot.installed)

    def _cost(self, size: int) -> int | None:
        return self._ledger.cost(self._claim.models, {self._claim: size}, self._settled.tuning)

    def _obstacle(self, size: int) -> str:
        claim, (tuning, sizes, hopeless) = self._claim, self._settled
        short = -(self._ledger.spare({**sizes, claim: size}, tuning, hopeless) or 0)
        if short <= 0 and size < claim.below and size > claim.ceiling(self._ledger.is_priced(claim)):
            return "nothing shows that so much would work"
        if short <= 0:
            return f"memory ran short at {min(claim.below, max(claim.now, size)):,.0f}"
        obstacle = f"it does not fit{' on the GPU' * self._on_gpu}, by {format_bytes(short)}"
        grows = self._size > claim.now
        return obstacle + f"; the largest {self._what} that does is {self._size:,}" * grows

    def _tuning(self) -> Iterator[str]:
        for setting in self.settings:
            if setting.name == variables.CACHE_TYPE:
                yield f"Quantise the cache to {setting.value}, which nearly halves it."
            elif setting.name == variables.SLOTS:
                yield f"Go down to {plural(int(setting.value), 'slot')}, each with its own cache."
            elif setting.name == variables.CHECKPOINTS:
                yield "Keep fewer context checkpoints."
            elif setting.name == variables.PROMPT_CACHE:
                yield "Cap the prompt cache, which would outgrow what is left."

    def _resizing(self, need: SizeNeed) -> Iterator[str]:
        claim, size = self._claim, self._size
        sized = [each for each in self.settings if each.name in ("num_ctx", "num_batch", variables.CONTEXT)]
        names = list(dict.fromkeys(each.model or "" for each in sized if each.place is Place.MODELFILE))
        by_client = any(each.place is Place.CLIENT for each in sized)
        whom = joined(names) if len(names) > 1 else "the model"
        both = claim.batched and any(each.name == "num_ctx" for each in sized)
        gives = f"Give {whom} a {'context and a ' * both}{self._what} of {size:,}."
        chooser = claim.needs[need]
        if not sized:
            return
        if claim.shared:
            yield f"Set the server's context to {size:,}. A num_ctx in a Modelfile or a request overrides it."
            if not self._snapshot.server.default_context:
                yield "Its present value was not seen; keep that if it is larger."
        elif isinstance(need, OneContext):
            yield gives if names else "Make that the num_ctx of its Modelfile too."
        elif by_client and chooser is Place.CLIENT:
            asker = self._snapshot.requester(self._model.runner) if self._model else "a request"
            yield f"This context came with {asker}, so set num_ctx to {size:,} in the client."
        elif by_client and names and chooser is None:
            yield gives
            yield "It is not known who chose the old one. A client that sends num_ctx must change too, to"
            yield f"{request_options({'num_ctx': size})}."
        elif not names:
            option = "num_batch" if claim.batched else "num_ctx"
            known = chooser is Place.SERVER or claim.batched
            lead = "" if known else "A request or a Modelfile chose this context, and it is not known which. "
            yield f"{lead}Set {option} to {size:,} in the model's Modelfile or in its requests."
        else:
            yield f"{gives} A {'num_batch' if claim.batched else 'num_ctx'} in a request overrides it."

    def _on_growth(self, need: MoreContext | MoreBatch, changes: bool) -> Iterator[str]:
        claim = self._claim
        if claim.trained and need.tokens >= claim.trained:
            yield "Send less, or use a model with a longer context."
        elif self._size < holding(need.tokens or claim.now, claim.trained)[0] and (
            need.tokens or not changes
        ):
            yield f"To hold {'the rest' if changes else 'it'}, send less, free memory or change model."
        elif not changes:
            yield f"The {self._what} is now {self._size:,}. Check that no client still sends a smaller one."

    def _on_shortage(self, need: LessMemory | GpuHeadroom, changes: bool) -> Iterator[str]:
        claim, size, model = self._claim, self._size, self._model
        memory = "GPU memory" if isinstance(need, GpuHeadroom) or need.on_gpu else "memory"
        if self.is_incurable(need):
            yield self._hopeless()
        elif size < claim.now and claim.strained:
            tuning, sizes, hopeless = self._settled
            if self._ledger.fits({**sizes, claim: size + step(size)}, tuning, hopeless):
                yield f"{size:,} takes less {memory} than the {min(claim.below, claim.now):,} that ran short."
            else:
                yield f"{size:,} is the largest context that fits."
        elif changes:
            return
        elif claim.floor == claim.now and isinstance(need, GpuHeadroom):
            yield "A smaller context would free little. Send smaller images, or lower num_batch."
        elif claim.floor == claim.now and claim.disproved:
            yield f"Its requests need all of {size:,}. {_KEEP}"
        elif not claim.strained:
            yield f"Its context is now {size:,}. Check that no client still sends num_ctx {need.context}."
        elif model and memory == "memory" and model.runner.gpu_ratio == 1:
            yield "Its context is in GPU memory, so a smaller one would not help. Free RAM, or add some."
        else:
            yield (
                f"There is room for it at {size:,} now, so something else held the {memory} then."
                " Load it again, and keep that from running beside it."
            )

    def _on_cutting(self) -> Iterator[str]:
        if self._size < (needed := self._claim.traffic):
            short = -(self._spare_at(needed) or 0)
            lacking = f", which is {format_bytes(short)} more than fits" * (short > 0)
            yield f"This will cut its longest requests. They need {needed:,}{lacking}."

    def _spare_at(self, size: int) -> int | None:
        tuning, sizes, hopeless = self._settled
        others = [other for other in hopeless if other is not self._claim]
        return self._ledger.spare({**sizes, self._claim: size}, tuning, others)

    def _hopeless(self) -> str:
        claim = self._claim
        short = -(self._spare_at(claim.floor) or 0) if claim.floor and claim.floor == claim.traffic else 0
        if short > 0 and (largest := largest_below_floor(self._ledger, self._settled, claim)):
            return (
                f"Its requests need {claim.floor:,}, which does not fit on the GPU, by {format_bytes(short)}."
                f" The largest context that does is {largest:,}, and would cut them. {_KEEP}"
            )
        model = max(
            (each for each in self._claim.models if each.setup),
            key=lambda each: (each.setup and each.setup.weights) or 0,
        )
        room, weights = (
            max(model.room.size if model.room else 0, 0),
            model.setup.weights if model.setup else 0,
        )
        reason = f"there is room for {format_bytes(room)}, and the weights alone take {format_bytes(weights)}"
        where = "GPU memory" if self._on_gpu else "memory"
        if weights < room / 2:
            reason, where = "what the model takes at the least is more than is free", "memory"
        return (
            f"No context fits: {reason}. Free {where} that other models or programs hold, or use a smaller"
            " model or quantisation."
        )
