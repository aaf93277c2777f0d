"""A made-up server that takes a prescription as Ollama would."""

import time
from dataclasses import dataclass, field, replace

from ollama_exporter.records import readings
from ollama_exporter.records.prescription import Place
from ollama_exporter.records.price import Setup
from ollama_exporter.records.settings import Requested
from ollama_exporter.records.units import GIB
from ollama_exporter.sizing.model import read_model
from ollama_exporter.sizing.price import price
from tests.support import lines
from tests.support.fake_ollama import LLAMA
from tests.support.rig import Rig, runner

WEIGHTS = 4_900_000_000  # as the rig installs every model


@dataclass(frozen=True)
class World:
    """Every model has Llama 3.1 8B's geometry, and all are loaded."""

    modelfiles: dict  # num_ctx, or None, by name
    memory: int = 64 * GIB
    gpu: bool = False
    clients: dict = field(default_factory=dict)  # the num_ctx that they send, by name
    variables: dict = field(default_factory=dict)
    before: "World | None" = None

    def context(self, name):
        return (
            self.clients.get(name)
            or self.modelfiles[name]
            or self.variables.get("OLLAMA_CONTEXT_LENGTH", 4096)
        )

    def price(self, name):
        requested = Requested(
            parallel=self.variables.get("OLLAMA_NUM_PARALLEL"),
            kv_cache_type=self.variables.get("OLLAMA_KV_CACHE_TYPE"),
            batch=512,
        )
        return price(Setup(read_model(LLAMA), (0, 32, 5), requested, WEIGHTS), self.context(name))

    def held(self, name):
        return self.price(name).gpu if self.gpu else self.price(name).total

    @property
    def free(self):
        return self.memory - sum(map(self.held, self.modelfiles))

    def rig(self):
        rig, runners = Rig(), []
        if before := self.before:
            then = time.time() - 600
            rig.log(lines.start(gpu=self.gpu, when=then, **before.variables))
            for name in before.modelfiles:
                slots = before.price(name).applied.parallel
                device = "CUDA0" if self.gpu else "CPU"
                rig.log(lines.load(name, before.context(name), when=then + 1, slots=slots, device=device))
        rig.log(lines.start(gpu=self.gpu, **self.variables))
        for n, (name, num_ctx) in enumerate(self.modelfiles.items()):
            rig.install(name, num_ctx=num_ctx)
            rig.infos[name] = rig.infos[name]._replace(num_batch=512)
            applied, ram = self.price(name).applied, GIB if self.gpu else self.held(name)
            command = lines.command(name, applied.context, applied.parallel, 40001 + n)
            command += f" --cache-type-k {applied.kv_cache_type}"
            process = runner(name, 0, 600 + n, resident=ram, anonymous=ram)
            runners.append(process._replace(command=tuple(command.split())))
        gpus = None
        if self.gpu:
            held = {600 + n: self.held(name) for n, name in enumerate(self.modelfiles)}
            gpus = (readings.Gpu("nvidia0", self.memory, sum(held.values()), held, "GPU-1"),)
        else:
            rig.memory = rig.memory._replace(limit=self.memory, available=self.free)
        rig.poll(
            {name: self.context(name) for name in self.modelfiles},
            runners,
            gpus=gpus,
            vram=5 * GIB * self.gpu,
        )
        return rig

    def snapshot(self):
        return self.rig().tracker.snapshot(with_history=True)

    def after(self, prescription):
        modelfiles, clients, variables = dict(self.modelfiles), dict(self.clients), dict(self.variables)
        for place, model, name, value in prescription.settings:
            if place is Place.SERVER:
                variables[name] = value
            elif place is Place.MODELFILE:
                modelfiles[model] = value
            elif model in clients:
                clients[model] = value
        return replace(self, modelfiles=modelfiles, clients=clients, variables=variables, before=self)
