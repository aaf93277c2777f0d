"""What holds for every prescription, whatever the server and its needs."""

from collections import Counter
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from ollama_exporter.advice.prescribe import prescribe
from ollama_exporter.records.prescription import (
    LessContext,
    LessMemory,
    MoreContext,
    OneContext,
    ServerVariable,
    SmallerPromptCache,
)
from ollama_exporter.records.units import GIB, MIB
from tests.advice.world import World

CONTEXTS = st.sampled_from([512, 2048, 4096, 8192, 22528, 32768])
NAMES = ("a:latest", "b:latest", "c:latest")


@st.composite
def cases(draw):
    names = NAMES[: draw(st.integers(1, 3))]
    variables = {"OLLAMA_NUM_PARALLEL": draw(st.sampled_from([1, 1, 2, 4]))}
    variables |= draw(st.fixed_dictionaries({}, optional={"OLLAMA_CONTEXT_LENGTH": CONTEXTS}))
    world = World(
        modelfiles={name: draw(st.none() | CONTEXTS) for name in names},
        memory=0,
        gpu=draw(st.booleans()),
        clients=draw(st.dictionaries(st.sampled_from(names), CONTEXTS, max_size=1)),
        variables=variables,
    )
    # A client that sends the model's own context cannot be told from one that sends none.
    unasked = replace(world, clients={})
    world = unasked if any(unasked.context(name) == sent for name, sent in world.clients.items()) else world
    free = draw(st.integers(0, 2048) | st.integers(0, 20480)) * MIB
    world = replace(world, memory=free - world.free)

    def need(name):
        context = world.context(name)
        return st.one_of(
            st.builds(
                MoreContext,
                st.sampled_from([name, None]),
                st.integers(context, 5 * context),
                st.just(context),
            ),
            st.builds(LessContext, st.just(name), st.integers(1, context), st.just(context)),
            st.just(LessMemory(name, context, on_gpu=world.gpu)),
            st.builds(OneContext, st.just(name), st.just(context), CONTEXTS.filter(lambda c: c <= context)),
            st.builds(SmallerPromptCache, st.integers(0, 4096)),
            st.just(ServerVariable("Keep it longer:", "OLLAMA_KEEP_ALIVE", "1h")),
        )

    return world, draw(st.lists(st.sampled_from(names).flatmap(need), min_size=1, max_size=5))


def sizes(prescription):
    return [setting for setting in prescription.settings if "CACHE_RAM" not in setting.name]


@given(cases())
def test_it_fits(case):
    world, needs = case
    after = world.after(prescribe(world.snapshot(), needs))
    grown = any(after.held(name) > world.held(name) for name in world.modelfiles)
    assert not grown or after.free >= (GIB if world.gpu else after.snapshot().reserve)


@given(cases())
def test_it_sets_each_thing_once_and_each_fix_is_a_part_of_it(case):
    world, needs = case
    prescription = prescribe(world.snapshot(), needs)
    assert set(Counter(setting[:3] for setting in prescription.settings).values()) <= {1}
    parts = {setting for need in needs for setting in prescription.changes[need].settings}
    assert parts == set(prescription.settings)
    assert all(change.advice and "\n" not in change.advice for change in prescription.changes.values())


@given(cases())
def test_it_is_empty_when_applied_twice(case):
    world, needs = case
    after = world.after(prescribe(world.snapshot(), needs))
    # Only a runner's environment and log show the prompt cache's cap, and this world has neither.
    assert not sizes(prescribe(after.snapshot(), needs))


@given(cases())
def test_it_offers_no_size_that_ran_short_and_lowers_only_what_needs_it(case):
    world, needs = case
    after = world.after(prescribe(world.snapshot(), needs))
    for name in world.modelfiles:
        own = [need for need in needs if getattr(need, "model", None) == name]
        if any(isinstance(need, LessMemory) for need in own):
            assert after.context(name) <= world.context(name)
        elif not any(isinstance(need, LessContext) for need in own):
            assert after.context(name) >= world.context(name)
