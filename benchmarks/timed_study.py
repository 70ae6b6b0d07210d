"""Run and save a study, and print each stage's seconds and the peak GB by its end as JSON.

Usage: python timed_study.py STUDY OUTPUT_DIRECTORY [SCHEDULER]. It runs under any release.
"""

import json
import logging
import sys
import time

from measure import get_peak_gigabytes
lazy from distributed import Client

from rpsm_bridge import Study, run


class StageRecorder(logging.Handler):
    def emit(self, record):
        name, seconds = record.args
        print(json.dumps([name, seconds, get_peak_gigabytes()]), flush=True)


def main(file, output_directory, scheduler=None):
    logger = logging.getLogger("rpsm_bridge")
    logger.setLevel(logging.INFO)
    logger.addHandler(StageRecorder())
    start_time = time.perf_counter()
    client = scheduler and Client(scheduler, set_as_default=False)
    run(Study.from_yaml(file), client=client).save(output_directory)
    logger.info("%s: %.2f s", "Whole run", time.perf_counter() - start_time)


if __name__ == "__main__":
    main(*sys.argv[1:])
