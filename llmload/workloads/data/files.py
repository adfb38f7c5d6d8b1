"""Which files of a folder hold data, and whether one has changed."""

from pathlib import Path


def visible_files(folder: Path) -> list[Path]:
    """In order, at any depth. Names that start with a dot, such as .git, are left out."""
    visible = (file for file in folder.rglob("*") if not any(part[0] == "." for part in file.relative_to(folder).parts))
    return sorted(filter(Path.is_file, visible))


def file_version(path: Path) -> tuple[int, int] | None:
    """Part of the cache's key, so that a file that is edited between two runs from the web UI is read again."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
