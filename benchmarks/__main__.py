"""Time daskode beside its peers, at equal error. A full run rewrites docs/benchmarks.md."""

import argparse
import os
import pkgutil
import sys
import tempfile
import time

from . import OUT, peers


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = [x.name for x in pkgutil.iter_modules(peers.__path__) if not x.name.startswith("_")]
    add = parser.add_argument
    add("names", nargs="*", help="workloads to run (default: all that suit the device)")
    add("--device", choices=["cpu", "cuda", "opencl"], default="cpu")
    add("--quick", action="store_true", help="fewer members and repeats; the docs stay as they are")
    add("--peers", nargs="*", choices=names, help="only these, or none; the docs stay as they are")
    add("--core", type=int, help="the core to run on (default: the last)")
    add("--list", action="store_true", help="list the workloads")
    add("--page", action="store_true", help="only rewrite the page, from the kept results")
    return parser, parser.parse_args()


def main():
    parser, args = parse()
    # Pin before any library starts a thread: threads inherit their creator's cores.
    cores, where = None, "not pinned"
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if args.core not in (None, *cores):
            parser.error(f"--core must be one of {cores}")
        if args.device != "cuda":
            os.sched_setaffinity(0, {cores[-1] if args.core is None else args.core})
            where = "pinned to one core"

    from .harness import Config
    from .publish import write_page
    from .workloads import WORKLOADS

    if args.list:
        print("\n".join(f"{name:27}{work.title}" for name, work in WORKLOADS.items()))
        return
    if args.page:
        return write_page(WORKLOADS)
    usable = [name for name, work in WORKLOADS.items() if args.device == "cuda" or not work.gpu]
    if unknown := [name for name in args.names if name not in usable]:
        parser.error(f"no {', '.join(unknown)} on {args.device}; choose from {', '.join(usable)}")
    names = args.names or [n for n in usable if WORKLOADS[n].gpu == (args.device == "cuda")]

    config = Config(args.device, args.quick, args.peers, cores)
    OUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DASKODE_CACHE_DIR"] = cache  # Empty, so that a first call compiles.
        refused = [name for name in names if not run(name, WORKLOADS, config, where)]
    if refused:
        sys.exit(f"Failed, or not kept: {', '.join(refused)}")


def run(name, workloads, config, where):
    """Prints one workload's result, and keeps it if the run is full. False if that went wrong."""
    import psutil

    from . import ours, publish, report
    from .harness import gaps, noting

    work, parts, start = workloads[name], [], time.perf_counter()
    stem, title, command = name, work.title, f"python -m benchmarks {name}"
    if config.device != "cpu":
        stem, command = f"{name}.{config.device}", f"{command} --device {config.device}"
        title += "" if work.gpu else f", on {config.device}"
    gaps.clear()
    ours.devices.clear()
    with noting(parts, name):
        parts.append(work.run(stem, config))
    where = "on all cores" if getattr(work, "all_cores", False) else where
    record = {
        "title": title,
        "command": command,
        "seconds": round(time.perf_counter() - start),
        "where": where + "".join(f", with daskode on {x}" for x in sorted(ours.devices)),
        "load": round(psutil.getloadavg()[0], 1),  # It shows if something else was running.
        "setup": report.setup(),
        "gaps": sorted(gaps),
        "text": parts[0].splitlines(),
    }
    text = f"## {title}\n\n{parts[0]}\n\n{record['seconds']} s, {record['where']}.\n"
    print(text, flush=True)
    (OUT / f"{stem}.md").write_text(text, encoding="utf-8")
    if gaps & {name, "daskode"}:
        return False
    if config.quick or config.peers is not None:
        return True
    if lost := publish.keep(stem, record):
        print(f"Not kept: it lacks {', '.join(lost)}, which docs/results/{stem}.json has.\n")
    publish.write_page(workloads)
    return not lost


if __name__ == "__main__":
    main()
