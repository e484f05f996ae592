"""The table of one workload."""

from __future__ import annotations

from typing import Any

from benchmarks.workloads import NEW_TOKENS, Workload

Results = dict[str, dict[str, Any]]


def medians(results: Results) -> dict[str, float]:
    return {name: result["median"] for name, result in results.items() if "median" in result}


def fastest_peer(results: Results) -> str | None:
    peers = {name: seconds for name, seconds in medians(results).items() if not name.startswith("froog")}
    return min(peers, key=peers.__getitem__, default=None)


def table(workload: Workload, results: Results) -> str:
    times, fastest = medians(results), fastest_peer(results)
    baselines = times.get(fastest or ""), times.get("torch") or times.get("transformers")
    low = "bfloat16 autocast" if workload.task == "train" else "bfloat16"
    precision = low if workload.bfloat16 else "float32"
    lines = [
        f"{workload.name}: {workload.task}, {'×'.join(map(str, workload.shape))}, {precision}; "
        f"fastest peer: {fastest or 'none'}",
        f"  {'':<14}{'median ms':>10}{'spread':>8}{'first s':>9}{'peak MB':>9}{'error':>9}"
        f"{'vs fastest':>11}{'vs torch':>9}",
    ]
    for name, result in results.items():
        if "failure" in result:
            lines.append(f"  {name:<14}FAILED: {result['failure'][:300]}")
            continue
        median = result["median"]
        spread = (max(result["rounds"]) - min(result["rounds"])) / median
        peak = f"{result['peak_bytes'] / 1e6:.0f}" if result["peak_bytes"] else "-"
        to_fastest, to_torch = (f"{seconds / median:.2f}×" if seconds else "-" for seconds in baselines)
        lines.append(
            f"  {name:<14}{median * 1e3:>10.3f}{spread:>8.0%}{result['first_call']:>9.2f}{peak:>9}"
            f"{result['error']:>9.0e}{to_fastest:>11}{to_torch:>9}{_rate(workload, median)}"
        )
    return "\n".join(lines)


def _rate(workload: Workload, seconds: float) -> str:
    if workload.task == "matmul":
        rows, inner, columns = workload.shape
        return f"  {2 * rows * inner * columns / seconds / 1e9:.0f} GFLOP/s"
    return f"  {NEW_TOKENS / seconds:.1f} tokens/s" if workload.task == "generate" else ""
