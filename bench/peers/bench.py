"""Time the peers on the mock. Start it through run.sh, which sets up the namespace."""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from behaviour import CHECKS
from common import PEERS_DIRECTORY, PORT, Job, call_mock

# row name: driver, the driver's arguments
PEERS = {
    "aiohttp": ("aiohttp", []),
    "pytest": ("pytest", ["test_chat.py"]),
    "pytest-xdist": ("pytest", ["test_chat.py", "xdist"]),
    "pytest-empty": ("pytest", ["test_empty.py"]),
    "pydantic": ("pydantic", ["openai"]),
    "pydantic-agent": ("pydantic", ["agent"]),
    "pydantic-pytest": ("pydantic", ["pytest"]),
    "deepeval": ("deepeval", []),
    "promptfoo": ("promptfoo", []),
    "inspect": ("inspect", []),
    "evallanes": ("evallanes", ["cli"]),
    "evallanes-pytest": ("evallanes", ["pytest"]),
}
HARNESSES = ["evallanes", "evallanes-pytest", "pydantic", "pydantic-pytest", "deepeval", "promptfoo", "inspect"]
# name: trials, latency in ms, concurrency, runs, rows
WORKLOADS = {
    "w1": (1, 0, 1, 5, ["aiohttp", "pytest", *HARNESSES]),
    "w2": (2000, 0, 64, 3, ["aiohttp", "pytest", *HARNESSES]),
    "w2-10k": (10000, 0, 64, 1, ["aiohttp", "pytest", *HARNESSES]),
    "w3": (2000, 500, 200, 3, ["aiohttp", "pytest-xdist", *HARNESSES]),
    "w4-2k": (2000, 0, 1, 3, ["pytest-empty"]),
    "w4-20k": (20000, 0, 1, 3, ["pytest-empty"]),
}


def measure_peer(args, workload, row):
    trials, latency, concurrency, _, _ = WORKLOADS[workload]
    driver, extra = PEERS.get(row, (None, None))
    job = Job(args.dir, driver, trials, concurrency)
    call_mock("/reset", {"latency_ms": latency})
    result = job.run(["./driver.sh", "fast", *extra] if driver else args.command, args.timeout)
    stats = call_mock("/stats")
    count = job.count() if driver and not result["killed"] else None
    calls = 0 if row == "pytest-empty" else trials
    ok = result["exit"] == 0 and stats["requests"] == stats["cases_answered"] == calls
    if driver:
        ok = ok and count == {"passed": trials, "failed": 0, "errors": 0}
    if ok:
        shutil.rmtree(job.root)
    else:
        print(f"{row}: check failed, see {job.output}", file=sys.stderr)
    return {"workload": workload, "peer": row, **result, "mock": stats, "count": count, "ok": ok}


def run_workload(args, workload, record_result):
    trials, latency, concurrency, runs, rows = WORKLOADS[workload]
    rows = (args.only or rows) + (["command"] if args.command else [])
    results = {row: [] for row in rows if row != "none"}
    if "promptfoo" in results and not (args.dir / "promptfoo" / "home").exists():
        Job(args.dir, "promptfoo", 1).run(["./driver.sh", "warm"], args.timeout)
    for _ in range(args.runs or runs):  # interleaved, so that outside load hits every row alike
        for row, peer_results in results.items():
            peer_results.append(record_result(measure_peer(args, workload, row)))
    print(f"\n{workload}: {trials} trials, {latency} ms latency, concurrency {concurrency}\n")
    print("| peer | wall s (min-max) | CPU s | RSS MiB | peak in flight | load | verified |")
    print("|---|---|---|---|---|---|---|")
    for row, peer_results in results.items():
        durations = [r["wall_s"] for r in peer_results]
        cpu, rss, load = (median(r[key] for r in peer_results) for key in ("cpu_s", "rss_mb", "load"))
        peak = max(r["mock"]["peak_in_flight"] for r in peer_results) if latency else "-"
        verified = f"{sum(r['ok'] for r in peer_results)}/{len(peer_results)}"
        verified += " (timeout)" if any(r["killed"] for r in peer_results) else ""
        print(
            f"| {row} | {median(durations):.2f} ({min(durations):.2f}-{max(durations):.2f}) "
            f"| {cpu:.2f} | {rss:.0f} | {peak} | {load:.1f} | {verified} |",
            flush=True,
        )
    return all(r["ok"] for peer_results in results.values() for r in peer_results)


def parse_arguments():
    argv = sys.argv[1:]
    split = argv.index("--") if "--" in argv else len(argv)
    parser = argparse.ArgumentParser(prog="run.sh", epilog="After --: a command to time beside the peers.")
    parser.add_argument("dir", type=Path)
    parser.add_argument("workloads", nargs="*", help=" ".join([*WORKLOADS, *CHECKS]))
    parser.add_argument("--only", type=lambda s: s.split(","), help=",".join([*PEERS, "none"]))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--timeout", type=float, default=180, help="seconds a timed run may take")
    args = parser.parse_intermixed_args(argv[:split])
    args.workloads = args.workloads or ["w1", "w2", "w3", "w4-2k", "w4-20k"]
    unknown = {*args.workloads} - {*WORKLOADS, *CHECKS} | {*(args.only or [])} - {*PEERS, "none"}
    if unknown:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    args.command = argv[split + 1 :]
    if args.command:  # it runs in a scratch directory, so resolve the program now
        program = shutil.which(args.command[0]) or parser.error(f"not found: {args.command[0]}")
        args.command[0] = str(Path(program).absolute())
    return args


def main():
    args = parse_arguments()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run outside a loopback-only network namespace: use run.sh")

    def record_result(result):
        with (args.dir / "results.jsonl").open("a") as out:
            print(json.dumps(result), file=out)
        return result

    server = subprocess.Popen([sys.executable, PEERS_DIRECTORY / "mock.py", "--port", str(PORT)])
    try:
        while server.poll() is None:
            try:
                call_mock("/stats")
                break
            except OSError:
                time.sleep(0.1)
        ok = True
        for name in args.workloads:
            if name in WORKLOADS:
                ok &= run_workload(args, name, record_result)
                continue
            for peer in args.only or ["inspect", "promptfoo", "pydantic"]:
                for result in CHECKS[name](args.dir, peer):
                    print(json.dumps(record_result({"workload": name, "peer": peer, **result})), flush=True)
    finally:
        server.terminate()
        server.wait()
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())
