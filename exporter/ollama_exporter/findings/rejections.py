"""Why Ollama rejected a GPU, and what would make it take it."""

from typing import assert_never

from ollama_exporter.records.events.startup import GpuRejected, Rejection
from ollama_exporter.records.prescription import Command, Need, ServerVariable, Step


def explain_rejection(gpu: GpuRejected) -> tuple[str, Need]:
    why, need = _reason_and_need(gpu)
    device = f" ({gpu.device})" if gpu.device else ""
    return f"Ollama found a GPU{device} and rejected it, so models run on the CPU alone: {why}.", need


def _reason_and_need(gpu: GpuRejected) -> tuple[str, Need]:
    has = f" ({gpu.has})" if gpu.has else ""
    match gpu.why:
        case Rejection.OLD_DRIVER:
            advice = f"Update the GPU's driver{f' to {gpu.needs}' if gpu.needs else ''}, and reboot."
            return f"its driver{has} is too old", Step(advice)
        case Rejection.OLD_CARD:
            built = f", which has {gpu.needs}" if gpu.needs else ""
            advice = "Use a build of Ollama that supports this card, or its Vulkan backend."
            return f"its compute capability{has} is not in this build{built}", Step(advice)
        case Rejection.AMD_TARGET:
            # Which target is close enough depends on the card, and a wrong one can hang it.
            advice = (
                "Set HSA_OVERRIDE_GFX_VERSION to the nearest supported target, as Ollama's GPU guide "
                "describes, or use its Vulkan backend."
            )
            return f"ROCm does not support its target{has}", Step(advice)
        case Rejection.NO_LIBRARY:
            return "no ROCm library was found", Step("Install Ollama's ROCm package, or use its rocm image.")
        case Rejection.NO_ACCESS:
            advice = "Add Ollama's user to the render group, or give its container /dev/kfd and /dev/dri."
            return "Ollama may not open the device", Step(advice)
        case Rejection.INTEGRATED:
            advice = "Let Ollama use it. If the CPU is what you want, set this to 0:"
            need = ServerVariable(advice, "OLLAMA_IGPU_ENABLE", 1)
            return "it is integrated, and those are off by default", need
        case Rejection.BASIC_GRAPHICS:
            advice = "Nothing needs to change: graphics of this kind are seldom faster than the CPU."
            return "it is integrated, and those are off by default", Step(advice)
        case Rejection.SMALL_RADEON:
            advice = "Give it at least 1 GiB of memory in the firmware's settings, or use the Vulkan backend."
            return "it is an integrated Radeon with too little memory of its own", Step(advice)
        case Rejection.NOT_INITIALISED:
            advice = "Check the driver, and that this build of Ollama supports the card. Then restart it:"
            return "it failed to initialise", Step(advice, Command.CHECK_DRIVER)
        case _:
            assert_never(gpu.why)
