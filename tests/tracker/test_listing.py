"""Rows of /api/ps and the processes that serve them."""

from tests.support import lines
from tests.support.rig import Rig

A, B = "a:latest", "b:latest"


def test_the_names_that_share_a_runners_weights():
    rig = Rig()
    rig.install("a-32k:latest", weights=A, num_ctx=32768)
    rig.install(B)
    rig.poll({A: 4096})
    with rig.tracker._locked() as state:
        assert sorted(state.listing.names_on(lines.blob(A))) == ["a-32k:latest", A]
        assert state.listing.names_on(lines.blob("gone")) == ()
