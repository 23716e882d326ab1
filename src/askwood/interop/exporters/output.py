"""The common result of text exports."""

from askwood.utils.files import PathLike, write_text


def emit_text(text: str, path: PathLike | None) -> str:
    """Return `text`, after writing it to `path` if one is given."""
    if path is not None:
        write_text(path, text)
    return text
