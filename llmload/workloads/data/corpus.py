"""A folder of text, cut into chunks of about one length."""

from pathlib import Path

from llmload.errors import UsageError
from llmload.formatting import quantity
from llmload.model.author import Scene
from llmload.wording import counted
from llmload.workloads.data.files import visible_files
from llmload.workloads.data.text import open_text
from llmload.workloads.history import estimate_tokens

_MAX_BYTES = 32 * 2**20
_SAMPLES, _SAMPLE_BYTES = 16, 256


def read_corpus(scene: Scene, path: Path, chunk_tokens: int) -> list[str]:
    files, data = _read(scene, path)
    step = max(_SAMPLE_BYTES, len(data) // _SAMPLES)
    sample = b"".join(data[at : at + _SAMPLE_BYTES] for at in range(0, len(data), step)).decode(errors="ignore")
    sample_tokens = scene.count_text(sample) or estimate_tokens(sample)
    size = max(4, round(chunk_tokens * len(sample.encode()) / sample_tokens))
    chunks, start = [], 0
    while start < len(data):
        scene.pause()
        end = data.find(b" ", start + size, start + size + 16)
        end = start + size if end < 0 else end
        while end < len(data) and data[end] & 0xC0 == 0x80:  # inside a character
            end += 1
        chunks.append(data[start:end].decode().strip())
        start = end
    read = f"{counted(files, 'file')} with {quantity(len(data), 'bytes')} of text"
    scene.note("data_read", f"{path.name}: read {read}, in {counted(len(chunks), 'chunk')}.")
    return chunks


def _read(scene: Scene, path: Path) -> tuple[int, bytes]:
    """How many files were read, and their text."""
    files = visible_files(path) if path.is_dir() else [path]
    texts, problems, room = [], [], _MAX_BYTES
    for file in files:
        scene.pause()
        try:
            with open_text(file) as stream:
                text = stream.read(room).strip()
            texts.append(text.encode()[:room].decode(errors="ignore").encode())
        except UnicodeEncodeError:
            problems.append(f"{file} is not UTF-8; save it as that")
        except UsageError as error:
            problems.append(str(error))
        else:
            room -= len(texts[-1])
        if room < _SAMPLE_BYTES:
            scene.note("skipped_rows", f"{path.name}: only the first {_MAX_BYTES >> 20} MiB of the corpus are used.")
            break
    if not any(texts):
        raise UsageError(f"the corpus {path} has no text: {problems[0] if problems else 'put text files in it'}")
    if problems:
        scene.note("skipped_rows", f"{path.name}: skipped {len(problems)} of {len(files)} files; first, {problems[0]}.")
    return len(texts), b"\n\n".join(filter(None, texts))
