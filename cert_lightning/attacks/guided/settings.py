"""Every constant of the default search."""

import math
from dataclasses import dataclass

from cert_lightning.core.errors import require

SHARES = ("start_rate", "rate", "highest_rate", "test_share", "safe_failures", "confidence", "last_confidence")
COUNTS = ("start_queries", "block", "batch", "score_batch", "ascent_steps", "calibration_batch")
SCALES = ("first_length", "step_size", "delay", "probe_size", "longest_probe", "sharpness", "slack")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A rate is the share of queries that meet the goal. Probes and steps are shares of the ray's length.

    Args:
        start_queries: For random rays, or a third of the budget if that is less.
        first_length: Of those rays, as a share of the input space's diameter.
        start_rate: To which their length is steered.
        start_growth: Of the logarithm of their length, in each batch until one succeeds.
        blend: The weight of the other successful rays beside the shortest.
        examples: How many of the nearest examples are tried.
        bisections: Along the way to each.
        block: Probes that are drawn at once.
        batch: Probes between two steps.
        score_batch: The same, with scores.
        step_size: A step is this, over the square root of the queries so far plus the delay.
        delay: In queries.
        targeted_delay: The same, toward a class or from an example, where the boundary curves more.
        probe_size: A probe is this many steps long.
        longest_probe: The most that this may come to.
        noise_probe: The shortest probe, as a share of the length of the certified noise.
        rate: Among the probes. A p above it takes its place.
        highest_rate: The most that this may come to.
        dither: Probes lie alternately this many deviations of their effect nearer and farther.
        progress: The expected fall in the logarithm of the length, over the square of a step.
        length_drift: The doubt that a step adds to the length, in deviations of a probe's effect.
        forgetting: The doubt that a step adds to the sensitivities, as a share of the prior's, over its square.
        temperature: Of the choice among families, in the logarithm of sensitivity.
        sharpness: In l-infinity, values above the direction's root mean square over this reach the radius.
        divergence: A ray this many times the shortest that worked is given up for that one.
        near: A ray within this many times epsilon is checked at epsilon.
        check_spacing: Between those checks, as a share of the queries so far.
        free_spacing: The same, with no epsilon, between queries without a probe.
        surrogate_prior: The logarithm of the sensitivity expected of a surrogate's gradient.
        ascent_steps: On the surrogate, for each of its rays.
        momentum: Of that ascent.
        output_noise: The random push on a surrogate's outputs that makes its gradients differ.
        input_queries: Show whether the certified noise alone may be enough.
        test_share: Of the budget, for the certifier's near tries.
        safe_tries: Kept back for a far centre.
        safe_failures: Of a safe centre, as a share of those that p allows.
        calibration_batch: Queries at one length, before the first try.
        slack: A try is given this many times the queries that it typically takes.
        optimism: A try ends once it cannot pass at a rate this many deviations above its estimate.
        confidence: That a centre reaches the rate aimed at.
        last_confidence: The same, for the last try.
    """

    start_queries: int = 44
    first_length: float = 0.025
    start_rate: float = 0.16
    start_growth: float = 0.2
    blend: float = 0.4
    examples: int = 3
    bisections: int = 4

    block: int = 16
    batch: int = 4
    score_batch: int = 8
    step_size: float = 1.3
    delay: int = 20
    targeted_delay: int = 300
    probe_size: float = 3.7
    longest_probe: float = 0.9
    noise_probe: float = 0.4
    rate: float = 0.3
    highest_rate: float = 0.85
    dither: float = 0.5
    progress: float = 0.3
    length_drift: float = 0.4
    forgetting: float = 0.08
    temperature: float = 0.15
    sharpness: float = 12.0
    divergence: float = 2.0
    near: float = 1.5
    check_spacing: float = 0.06
    free_spacing: float = 0.2

    surrogate_prior: float = 1.0
    ascent_steps: int = 2
    momentum: float = 0.97
    output_noise: float = 0.5

    input_queries: int = 6
    test_share: float = 0.12
    safe_tries: int = 2
    safe_failures: float = 0.4
    calibration_batch: int = 3
    slack: float = 1.5
    optimism: float = 0.8
    confidence: float = 0.55
    last_confidence: float = 0.75

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in SHARES:
                require(0 < value < 1, f"the search's {name} must lie strictly between 0 and 1, not {value}")
            elif name in COUNTS + SCALES:
                require(0 < value < math.inf, f"the search's {name} must be a positive number, not {value}")
            elif not name.startswith("_"):
                require(0 <= value < math.inf, f"the search's {name} cannot be {value}")
