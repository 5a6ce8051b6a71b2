"""What `--base main` says of mechanical slips in vLLM and of harmless edits: [SEED [FIRST [END]]].

The mutants are drawn evenly from four areas, and within each from all places at which a comparison
or a `+ 1` can be changed, or a statement dropped. Each comes with three harmless hunks, and runs on
the Llama twin and an emulated MI300X. If it did not run, the report's advice is followed, up to
twice, as long as that is a twin, a drafter or a setting that is given in full.

Whether a lossless mutant can change an output takes reading. So does whether an inconclusive one
can with other settings. Reports stay in reports/mutants, and no mutant is run twice.
"""

import ast
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from spec_decode_checks import Report
from testbed.goals import print_table
from testbed.vllm_source import checkout, edit

MUTANTS, REPORTS = 40, Path("reports/mutants").resolve()
AREAS = (
    ["v1/worker/gpu/" + name for name in ("model_runner.py", "input_batch.py", "block_table.py")],
    ["v1/worker/gpu/sample/*.py"],
    ["v1/core/sched/scheduler.py"],
    [
        "v1/attention/backends/rocm_attn.py",
        "v1/attention/ops/chunked_prefill_paged_decode.py",
        "v1/attention/ops/prefix_prefill.py",
    ],
)
NEAREST = {ast.Lt: ast.LtE, ast.Gt: ast.GtE, ast.Eq: ast.NotEq}
NEAREST |= {after: before for before, after in NEAREST.items()}
ADVICE = {
    "twin": r"`interpreted-vllm tiny ([^`]+)`",
    "--speculative-config": r"--speculative-config '(.*?)'",
    "--engine-kwargs": r"--engine-kwargs '(.*?)'",
    "--lora": r"--lora (TWIN/lora)",
    "gpus": r"with (two) GPUs",
}
GPU, SCHEDULER = "v1/worker/gpu/", "v1/core/sched/scheduler.py"
HARMLESS = (
    (
        SCHEDULER,
        "len(self.running) and token_budget > 0:",
        "len(self.running) and token_budget >= 1:",
    ),
    (SCHEDULER, "# Advance the number of computed", "# Move on the number of computed"),
    (
        "v1/core/sched/utils.py",
        "request.num_tokens >= max_model_len",
        "max_model_len <= request.num_tokens",
    ),
    (GPU + "model_runner.py", "= len(num_tokens_per_req)", "= len(list(num_tokens_per_req))"),
    (
        GPU + "input_batch.py",
        "seq_len = num_computed_tokens + query_len",
        "seq_len = query_len + num_computed_tokens",
    ),
    (
        GPU + "block_table.py",
        "end = start + len(block_ids)",
        "count = len(block_ids)\n            end = start + count",
    ),
    (GPU + "sample/min_p.py", "if min_p == 0.0:", "if 0.0 == min_p:"),
    (
        GPU + "sample/penalties.py",
        "logits -= pres_penalty * output_bin_mask",
        "logits = logits - pres_penalty * output_bin_mask",
    ),
    (
        "v1/attention/backends/rocm_attn.py",
        "q = attn_metadata.max_query_len",
        "q = int(attn_metadata.max_query_len)",
    ),
    (
        "v1/attention/ops/chunked_prefill_paged_decode.py",
        "cdiv_fn(seq_len, BLOCK_SIZE)",
        "(seq_len + BLOCK_SIZE - 1) // BLOCK_SIZE",
    ),
)


def mutations(node):
    match node:
        case ast.Compare(left, [operator], right) if type(operator) in NEAREST:
            return ast.Compare(left, [NEAREST[type(operator)]()], right)
        case ast.BinOp(left, ast.Add() | ast.Sub(), ast.Constant(1)):
            return left
        case ast.Expr(ast.Call(called)) if "log" not in ast.unparse(called).partition(".")[0]:
            return ast.Pass()
        case ast.AugAssign() | ast.Assign([ast.Subscript() | ast.Attribute()]):
            return ast.Pass()
    return None


def drawn(package, seed):
    """Each mutant's file, first line, and whole new content."""
    chance, areas = random.Random(seed), []
    for patterns in AREAS:
        files = sorted(file for pattern in patterns for file in package.glob(pattern))
        nodes = ((file, node) for file in files for node in ast.walk(ast.parse(file.read_bytes())))
        places = [(file, node) for file, node in nodes if mutations(node)]
        areas.append(chance.sample(places, MUTANTS // len(AREAS)))
    for file, node in (place for row in zip(*areas, strict=True) for place in row):
        lines = file.read_bytes().splitlines(keepends=True)
        new = ast.unparse(mutations(node))
        new = f"({new})" if isinstance(node, ast.expr) else new
        head, tail = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1]
        lines[node.lineno - 1 : node.end_lineno] = [head, new.encode(), tail[node.end_col_offset :]]
        yield file, node.lineno, b"".join(lines)


def verdict_on(folder, name, twin="", gpus="", **options):
    if not (report := REPORTS / f"{name}.json").exists():
        making = ["interpreted-vllm", "tiny", *twin.split()]
        twin = subprocess.check_output(making, text=True).strip()
        command = ["interpreted-vllm", "run", "--gpu=mi300x", f"--gpus={2 if gpus else 1}", "--"]
        command += ["spec-decode-checks", "run", twin, "--base=main", f"--json={report}"]
        command += [f"{flag}={value.replace('TWIN', twin)}" for flag, value in options.items()]
        # The base fails it.
        command += ["--skip=one-token-prompts"] * ("--speculative-config" in options)
        with report.with_suffix(".txt").open("wb") as output:
            subprocess.run(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
    return Report.read_json(report) if report.exists() else None


def following_advice(folder, name, place):
    report, taken = verdict_on(folder, name), {}
    for attempt in (1, 2):
        reach = " ".join(each.reach for each in report.changes or () if each.file == place)
        found = {key: re.search(pattern, reach) for key, pattern in ADVICE.items()}
        advice = taken | {key: match[1] for key, match in found.items() if match}
        if report.verdict != "inconclusive" or advice == taken:
            break
        report, taken = verdict_on(folder, f"{name}-advice-{attempt}", **advice) or report, advice
    return report


def main(seed=25, first=0, end=None):
    REPORTS.mkdir(parents=True, exist_ok=True)
    verdicts, named, alarms = Counter(), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = checkout(Path(scratch))
        for number, mutant in [*enumerate([*drawn(folder / "vllm", seed), *HARMLESS])][first:end]:
            subprocess.run(["git", "checkout", "--quiet", "."], cwd=folder, check=True)
            if number >= MUTANTS:
                edit(folder, *mutant)
                verdict = verdict_on(folder, f"harmless-{number - MUTANTS}").verdict
                alarms += verdict != "lossless"
                print(f"| harmless | {mutant[0]} | {verdict} | |", flush=True)
                continue
            file, line, content = mutant
            file.write_bytes(content)
            others = [each for each in HARMLESS if file != folder / "vllm" / each[0]]
            for each in random.Random(number).sample(others, 3):
                edit(folder, *each)
            place = file.relative_to(folder).as_posix()
            report = following_advice(folder, f"{seed}-{number}", place)
            blamed = [{hunk.file for hunk in each.hunks or ()} for each in report.findings]
            verdicts[report.verdict] += 1
            named += (is_named := blamed == [{place}])
            print(f"| {number} | {place}:{line} | {report.verdict} | {is_named} |", flush=True)
    broken, ran = verdicts["broken"], verdicts["broken"] + verdicts["lossless"]
    print(f"\n{verdicts['inconclusive']} inconclusive, and {verdicts['lossless']} to read\n")
    print_table(
        [
            (
                "Broken",
                "those with a verdict",
                f"{broken} of {ran}",
                "80%",
                broken >= 0.8 * ran > 0,
            ),
            (
                "One finding, with the right hunk",
                "the broken",
                f"{named}",
                "all",
                named == broken > 0,
            ),
            ("Alarms", "harmless edits", f"{alarms}", "0", not alarms),
        ]
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
