"""TrueOnlineDHP on control loops, against a PID, an LQG and an MPC that know the model.

    python profiling/loops.py cold warm handover --rigs ten --seeds 20 --first 3000000

A cell such as "1.01 (1.04)" is the median over the seeds, and the worst. "warm" runs start from the PID.
"""

import argparse
import ast
import time

from loop_bench.cases import CASES, GROUPS
from loop_bench.tables import TABLES, Bench
from timing import print_table


def main() -> None:
    names = f"groups ({', '.join(GROUPS)}), or loops ({', '.join(CASES)})"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--rigs", nargs="+", default=["ten"], choices=[*GROUPS, *CASES], metavar="NAME", help=names)
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--moves", type=int, default=20, help="set-point moves in a run")
    parser.add_argument("--simulators", action="store_true", help="TCLab's and pcgym's own (cold, warm, handover)")
    parser.add_argument("--set", nargs="+", default=[], metavar="OPTION=VALUE", help="options of the learner")
    given = parser.parse_args()
    if given.simulators and set(given.tables) & {"loads", "changes", "alarms", "logs"}:
        parser.error("the outside simulators cannot be copied or changed in a run, which these tables need")

    options = {name: ast.literal_eval(value) for name, value in (item.split("=", 1) for item in given.set)}
    seeds, began = range(given.first, given.first + given.seeds), time.process_time()
    benches = {
        name: Bench(CASES[name], seeds, given.moves, given.simulators, options)
        for chosen in given.rigs
        for name in GROUPS.get(chosen, [chosen])
    }
    for table in given.tables:
        header, measure = TABLES[table]
        rows = ((name, measure(bench)) for name, bench in benches.items())
        print_table([table, *header], ([name, *row] for name, row in rows if row is not None))
    print(f"\nSeeds {seeds[0]} to {seeds[-1]}; {time.process_time() - began:.0f} s of CPU time.")


if __name__ == "__main__":
    main()
