"""Times one match, and prints its seconds and total distance. Usage: CASE UNIT_COUNT.

It imports only `fullmatch`, so that it also runs against the baseline version.
"""

import statistics
import sys
import time

import numpy as np

from rpsm_bridge import fullmatch

# Options of `fullmatch`, except that `variable_count` and `score_step` shape the input.
CASES = {
    "min_controls 2": {"min_controls": 2},
    "max_controls 6": {"max_controls": 6},
    "Pairs": {"method": "pair"},
    "max_controls 6, ties": {"max_controls": 6, "score_step": 0.5},
    "Pairs, caliper": {"method": "pair", "caliper": 0.2, "drop_surplus": True},
    "Mahalanobis on 5, caliper": {"variable_count": 5, "caliper": 0.2},
    "Mahalanobis on 20": {"variable_count": 20},
}
WARM_UP_UNIT_COUNT = 10_000


def draw_case(case, unit_count):
    """Return the scores, the treatment and the options. About 23% of the units are treated."""
    generator, options = np.random.default_rng(0), dict(CASES[case])
    score = generator.normal(-1.4, 1, unit_count)
    treated = generator.logistic(size=unit_count) < score
    if score_step := options.pop("score_step", 0):
        score = np.round(score / score_step) * score_step
    if variable_count := options.pop("variable_count", 0):
        options["mahvars"] = generator.normal(size=(unit_count, variable_count))
    return score, treated, options


def main():
    case, durations = sys.argv[1], []
    # The first run starts R and loads the kernels.
    for unit_count in (WARM_UP_UNIT_COUNT, *[int(sys.argv[2])] * 5):
        score, treated, options = draw_case(case, unit_count)
        start_time = time.perf_counter()
        total_distance = fullmatch(score, treated, **options).total_distance
        durations.append(time.perf_counter() - start_time)
        if sum(durations[1:]) > 3:
            break
    print(statistics.median(durations[1:]), total_distance)


if __name__ == "__main__":
    main()
