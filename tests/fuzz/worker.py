"""The process that runs programs: `python -m fuzz.worker run|shrink|show SEED...`.

It reports each seed before it starts, so that the hunt knows which one crashed.
"""

import faulthandler
import os
import re
import sys
import traceback

from fuzz import faults

PATIENCE = 120  # Seconds after which a program counts as hung.


def main(action, seeds):
    if fault := os.environ.get("FUZZ_FAULT"):
        faults.plant(fault)  # Before anything imports Sunsu.
    import simulation
    from fuzz import programs, shrink, vocabulary

    import sunsu
    from sunsu.engine.compiler.passes import effort

    if os.environ.get("FUZZ_ROUGH"):
        effort.SHARE = 1000
    simulation.begin()
    sunsu.config.update("jax_num_cpu_devices", vocabulary.DEVICES)
    for recipe in map(programs.Recipe, seeds):
        if action != "run":
            test = programs.write(recipe).test if action == "show" else shrink.shrink(recipe)
            print(f"{programs.IMPORTS}\n\n{test}" if test else f"Seed {recipe.seed} passes alone.")
            continue
        print(f"start {recipe.seed}", flush=True)
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            test = programs.write(recipe).test
            if not fault or re.search(faults.FAULTS[fault].needs, test):
                programs.run(test)
        except Exception:
            print(f"FAILED {recipe.seed}: {traceback.format_exc(limit=-2)!r}", flush=True)
            if fault:
                return


if __name__ == "__main__":
    main(sys.argv[1], map(int, sys.argv[2:]))
