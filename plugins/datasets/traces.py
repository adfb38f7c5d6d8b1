"""The Mooncake, Azure and BurstGPT traces."""

from llmload.hooks import DataFormat, DataRow, TraceRequest, UnusableRow


def _trace(name: str, input_column: str, output_column: str, unit_s: float | None) -> DataFormat:
    """`unit_s` is what a plain number in `timestamp` counts."""

    def parse(row: DataRow) -> TraceRequest:
        t_s = row.seconds("timestamp", unit_s)
        input_tokens = row.whole_number(input_column, "the input length")
        output_tokens = row.whole_number(output_column, "the output length")
        ids = row.get("hash_ids") or []
        if not isinstance(ids, list) or not all(isinstance(each, int | str) for each in ids):
            raise UnusableRow("hash_ids is not a list of ids")
        return TraceRequest(t_s, input_tokens, output_tokens, ids)

    return DataFormat(name, TraceRequest, ["timestamp", input_column, output_column], parse, csv_column="timestamp")


FORMATS = [
    _trace("Mooncake", "input_length", "output_length", unit_s=0.001),
    _trace("Azure", "ContextTokens", "GeneratedTokens", unit_s=None),
    _trace("BurstGPT", "Request tokens", "Response tokens", unit_s=1.0),
]
