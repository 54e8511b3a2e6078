import pytest

import hierarchy as hy
from hierarchy import templates


def test_a_copy_goes_into_a_folder_or_takes_a_new_name(tmp_path):
    original = (templates.folder() / "counts.py").read_bytes()
    assert hy.copy_template("counts", tmp_path / "new") == tmp_path / "new" / "counts.py"
    assert hy.copy_template("counts.py", str(tmp_path / "mine.py")) == tmp_path / "mine.py"
    assert [path.read_bytes() for path in tmp_path.rglob("*.py")] == [original, original]


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "accuracy.py").write_text("my edits")
    with pytest.raises(FileExistsError, match="left as it is"):
        hy.copy_template("accuracy", tmp_path)
    assert (tmp_path / "accuracy.py").read_text() == "my edits"


@pytest.mark.parametrize("name", ["acuracy", "../hierarchy/ops", None])
def test_an_unknown_name_lists_the_templates(name, tmp_path):
    with pytest.raises(hy.ModelError, match="accuracy, choices, counts"):
        hy.copy_template(name, tmp_path)
    assert not any(tmp_path.iterdir())
