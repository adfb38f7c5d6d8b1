"""The size of a week's run folder, and the cost of its report. The week is two real minutes, over and over."""

import base64
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from benchmarks import product, rig
from benchmarks.table import Row, megabytes
from llmload.model.rows import COMPRESSED_FORMAT, Boundary, CellEnded, CellStarted, Health, Record, Sample, Traffic
from llmload.runner.worker.prefixes import MOST_REQUESTS
from llmload.store.folder import Tail, read_events, read_info
from llmload.store.writer import Writer

_WEEK_S, _REQUESTS = 7 * 86400, 3_700_000
_ORIGINAL_S, _WORKERS = 120, 2
_PAUSE_S = 2.0  # few weeks pass without one, and a doubt about some requests has the whole cell measured again
_SCENARIO = {
    "workload": [
        {"kind": "chat", "weight": 3, "slo": {"ttft_s": 1, "tpot_s": 0.05}},
        {"kind": "coding", "weight": 1, "subagent_share": 0.2, "slo": {"ttft_s": 10, "tpot_s": 0.1}},
    ],
    "load": {"users": 56, "start": "steady", "warmup": 30, "duration": _ORIGINAL_S},
    "simulator": {"max_model_len": "64K", "kv_cache_tokens": "2048K", "compute_tok_s": 100_000},
}
_FILES = {"requests": Record, "traffic": Traffic, "workers": Health, "samples-server_metrics": Sample}


def week(folder: Path) -> Iterator[Row]:
    """As many copies as make both a week and 3.7 million requests, and a tenth as many."""
    folder.mkdir(parents=True)
    product.run(folder, "sim", _SCENARIO, processes=_WORKERS)
    copies = math.ceil(max(_WEEK_S / _ORIGINAL_S, _REQUESTS / product.cell(folder)["requests"]["ok"]))
    for name, count in {"tenth": copies // 10, "week": copies}.items():
        (folder / name).mkdir()
        repeat(folder / "run", folder / name / "run", count)
        report = rig.run([product.LLMLOAD, "report", "run"], folder / name, log="report.log")
        if report.exit_code or '"plugin_failed"' in (folder / name / "run" / "summary.json").read_text():
            raise rig.Failed(f"the report failed; see {folder / name / 'report.log'}")
        yield {
            "Days": f"{count * _ORIGINAL_S / 86400:.1f}",
            "Requests": f"{product.cell(folder / name)['requests']['ok']:,}",
            "On disk, MB": megabytes(sum(path.stat().st_size for path in (folder / name / "run").iterdir())),
            "Report, s": f"{report.wall_s:.0f}",
            "Report's memory, MB": megabytes(report.peak_bytes),
        }


def repeat(original: Path, folder: Path, copies: int) -> None:
    """Writes a run of one cell again, second by second as a run does, with its measured window `copies` times."""
    events = read_events(original)
    start_s, end_s = (event.t_s for event in events if isinstance(event, Boundary) and event.phase == "measure")
    length_s, writer, counts = end_s - start_s, Writer(folder, compress=True), Counter[str]()
    writer.describe(replace(read_info(original), format=COMPRESSED_FORMAT))
    for name, row_type in _FILES.items():
        rows = Tail[Any](original / f"{name}.jsonl", row_type).read()
        for second in _seconds(rows, start_s, end_s, copies):
            writer.append(f"{name}.jsonl", msgspec.json.Encoder().encode_lines(second))
            counts[f"{name}.jsonl"] += len(second)
    for event in events:
        event.t_s += (copies - 1) * length_s if event.t_s >= end_s else 0
        if isinstance(event, CellStarted):
            event.settings["load"]["duration"] = copies * length_s
        elif isinstance(event, CellEnded):
            event.rows = counts
        writer.append("events.jsonl", msgspec.json.encode(event) + b"\n")
    writer.close()


def _seconds(rows: list[Any], start_s: float, end_s: float, copies: int) -> Iterator[list[Any]]:
    """What came before the window is written with its first copy, and what came after it with the last."""

    def copies_of(row: Record | Traffic | Health | Sample) -> range:
        if isinstance(row, Record | Traffic):
            return range(copies if row.phase == "measure" else 1)
        if row.t_s <= start_s or (isinstance(row, Sample) and row.edge == "start" and row.phase == "measure"):
            return range(1)
        return range(copies if row.t_s < end_s else 0) or range(copies - 1, copies)

    wanted, waiting = [(row, copies_of(row)) for row in rows], defaultdict(list)
    for copy in range(copies):
        shift_s = copy * (end_s - start_s)
        moved = [_moved(row, shift_s) for row, numbers in wanted if copy in numbers]
        if rows and isinstance(rows[0], Record):
            _make_distinct(moved, copy, len(rows), is_last=copy == copies - 1)
        elif rows and isinstance(rows[0], Health) and copy == copies // 2:
            moved[len(moved) // 2].loop_lag_s = _PAUSE_S
        for row in moved:
            waiting[int(row.start_s + row.elapsed_s if isinstance(row, Record) else row.t_s)].append(row)
        for second in sorted(waiting):
            if second < end_s + shift_s - 1 or copy == copies - 1:
                yield waiting.pop(second)


def _moved(row: Any, by_s: float) -> Any:
    name = "start_s" if isinstance(row, Record) else "t_s"
    return replace(row, **{name: round(getattr(row, name) + by_s, 6)})


def _make_distinct(records: list[Record], copy: int, stride: int, *, is_last: bool) -> None:
    """Each copy has conversations and prompts of its own. `stride` is above every number of a prefix."""
    numbers = {(record.worker, (record.prefix or " ").split(" ")[0]) for record in records}
    salt = random.Random(copy).randbytes(4) + bytes(2) if copy else bytes(6)
    for record in records:
        record.request_id += f"-{copy}"
        record.conversation += f"-{copy}"
        record.parent = record.parent and f"{record.parent}-{copy}"
        if record.phase == "measure" and not is_last:
            record.window_tokens = record.output_tokens
        if not record.prefix or copy * len(records) > MOST_REQUESTS:
            record.prefix = None
            continue
        number, base, kept, count, text = record.prefix.split(" ")
        pieces = bytes(byte ^ salt[place % 6] for place, byte in enumerate(base64.b64decode(text)))
        start = int(base) + copy * stride * ((record.worker, base) in numbers)
        record.prefix = f"{int(number) + copy * stride} {start} {kept} {count} {base64.b64encode(pieces).decode()}"
