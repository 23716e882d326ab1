import pytest

from askwood.utils.errors import AskwoodError
from askwood.utils.files import replace_atomically, write_files_atomically


def test_failed_write_keeps_the_previous_file(tmp_path):
    def write_to_full_disk():
        with replace_atomically(tmp_path / "a") as temporary_path:
            temporary_path.write_text("half")
            raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("previous")
    with pytest.raises(AskwoodError, match="No space left"):
        write_to_full_disk()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "previous"}


def test_no_file_is_replaced_if_one_write_fails(tmp_path):
    (tmp_path / "a").write_text("previous")
    (tmp_path / "b").mkdir()
    with pytest.raises(AskwoodError, match="Cannot write"):
        write_files_atomically({tmp_path / "a": b"new", tmp_path / "b": b"new"})
    assert (tmp_path / "a").read_text() == "previous"
