"""A data format of your own, with a question and an answer column.

llmload run ci-smoke --host sim --plugin examples/faq.py --set 'workload={kind: chat, dataset: examples/faq.csv}'
"""

from llmload.hooks import DataFormat, DataRow, Declaration, Dialogue, hookimpl


def parse(row: DataRow) -> Dialogue:
    return Dialogue([{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}])


@hookimpl
def declare() -> Declaration:
    faq = DataFormat("FAQ", Dialogue, ["question", "answer"], parse, csv_column="question")
    return Declaration(data_formats=[faq])
