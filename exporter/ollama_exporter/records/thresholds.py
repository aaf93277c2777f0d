"""Where a condition begins. A finding and its alert share these, and a test holds the rules to them."""

from ollama_exporter.records.units import MIB

WINDOW = 3600  # seconds for which an event on a live server counts as current
NEARLY_FULL = 0.9  # of the context
CONTEXT_CHANGES = 3  # within WINDOW
LOADS, LOADS_WINDOW = 5, 600
LARGER_CACHE = 1.1  # times the expected size
SPILL = 0.95  # of the model on the GPU
SWAPPING = 64 * MIB
THRASHING = 100  # major faults a second
FAILING, FAILED_REQUESTS, FAILING_WINDOW = 0.25, 5, 900  # of inference requests, at least so many, within
STUCK_AFTER = 600  # seconds past the expiry, with no request finishing
