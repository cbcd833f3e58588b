"""Every constant of the default search."""

from dataclasses import dataclass

Decay = tuple[float, float, float]  # the value after 200 queries, a delay in queries, and the power by which it falls


def decayed(decay: Decay, spent: int) -> float:
    value, delay, power = decay
    return float(value * ((200 + delay) / (spent + delay)) ** power)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Lengths are in l2. A rate is the share of queries that meet the goal."""

    # The input itself
    input_queries: int = 6  # show whether noise alone may be enough
    input_significance: float = 0.05  # fewer successes than p gives this often, and it is not tried
    input_share: float = 1 / 3  # of the budget, for its try
    input_excess: float = 0.25  # the rate expected there, as a share of the way from p to 1

    # Initialisation
    first_length: float = 0.034  # of a ray, as a share of the input space's diameter
    init_queries: float = 5.7  # times the square root of the search's queries
    init_batch: int = 8
    init_growth: float = 1.8  # of the length in each round, until a ray succeeds
    init_rate: float = 0.25  # to which the length is then steered
    init_gain: float = 1.1  # of that steering
    init_learning_rate: float = 1.3  # of the bandit
    kept_rays: int = 12
    blend: float = 0.4  # the weight of the other rays beside the shortest
    repeats: float = 0.8  # over 1 - p: the successes running that a ray needs
    most_repeats: int = 8
    widest_lead: float = 6.0  # of one band, in log odds, so that none is ruled out for good

    # Descent
    batch: int = 16
    lowest_rate: float = 0.35  # among the probes. Below a half, they also show which bands are sensitive.
    highest_rate: float = 0.86
    rate_share: float = 0.95  # of p, between those two
    rate_memory: float = 3  # rounds in the running rate
    learning_rate: float = 0.17  # of the bandit
    probe_size: Decay = (0.72, 100, 0.2)  # as a share of the ray's length
    shortest_probe: float = 0.25  # as a share of the noise's length
    step_size: Decay = (0.135, 38, 0.6)
    length_gain: Decay = (0.6, 60, 0.25)
    region_share: Decay = (0.17, 450, 1)  # of the probes, which rescale the ray region by region
    region_size: float = 0.9  # beside another probe's
    start: float = 0.62  # as a share of the first ray's length
    careful_start: float = 0.95  # the same, for a target class or a p above a half
    careful_scale: float = 0.75  # of probes and steps there
    restart_scale: float = 0.7  # of probes and steps, at each restart
    patience: int = 4  # rounds with no success before a restart
    divergence: float = 3  # a length this many times the best also restarts

    # Transfer from a surrogate
    top_classes: int = 10  # a surrogate that ranks the label among these is a classifier
    ascent_steps: int = 5  # for each ray
    momentum: float = 0.97
    output_noise: float = 0.5  # makes its gradients differ
    transfer_rounds: int = 8  # in which plain and augmented gradients are compared
    transfer_narrowing: float = 0.85  # of the logarithm of the step in length, in each round
    transfer_growth: float = 0.7  # the power of that step after a failure
    augmented_bonus: float = 0.3  # augmented gradients improve for longer, so they win a close comparison
    clear_lead: float = 1.6  # a surrogate's ray this much shorter than a random one has all the trust
    rival_queries: int = 24  # in which random rays must show otherwise
    most_trust: float = 0.8  # the share of probes that are gradients
    trust_gain: float = 2.5
    trust_recovery: float = 0.03
    gradient_size: float = 0.65  # beside another probe's
    gradient_weight: float = 0.35  # of its answer, beside another probe's
    gradient_step: float = 0.45  # the turn that needs no answer

    # Landing
    test_share: float = 0.12  # of the budget, for the certifier's near tries
    safe_tries: int = 2  # kept back for a far centre
    safe_failures: float = 0.4  # of a safe centre, as a share of those that p allows
    calibration_batch: int = 3
    slack: float = 1.5  # a try is given this many times the queries that it typically takes
    optimism: float = 0.8  # in deviations: a try ends once it cannot pass at that rate
    confidence: float = 0.55  # that a centre reaches the rate aimed at
    last_confidence: float = 0.75  # the same, for the last try
    fallback_growth: float = 1.5  # of the length of far centres

    def working_rate(self, p: float) -> float:
        """The rate among probes: near p, so that the ray suits p, but where answers still differ."""
        return min(max(self.lowest_rate, self.rate_share * p), self.highest_rate)
