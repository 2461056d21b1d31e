"""What makes a command start soon: a kept index of lm-eval's tasks that hides no change, and compiled templates."""

import os
from unittest import mock

import lm_eval.utils
import pytest
from lm_eval.tasks._index import TaskIndex

from lm_eval_mless.harness import catalogue
from support.gates import adder, write_sums


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Gives a function that indexes a small catalogue as a new command would, and tells whether it read the files."""
    (folder := tmp_path / "tasks" / "deep").mkdir(parents=True)
    (folder / "a.yaml").write_text("include: _shared\ntask: one")
    (folder / "_shared").write_text("tag: old")
    monkeypatch.setattr(catalogue, "CATALOGUE", folder.parent)
    monkeypatch.setattr(catalogue, "user_cache_path", lambda name: tmp_path / name)
    build, read = TaskIndex.build, []
    monkeypatch.setattr(TaskIndex, "build", lambda paths: read.extend(paths) or build(paths))

    def index(*own):
        read.clear()
        catalogue._pickled_index.cache_clear()
        found = catalogue._RememberedIndex().build([folder.parent, *own])
        assert found == build([folder.parent, *own])
        return sorted(found), folder.parent in read

    return index


def test_it_is_read_once_and_again_after_any_change(index, tmp_path):
    assert [index(), index()] == [(["old", "one"], True), (["old", "one"], False)]
    before = (shared := tmp_path / "tasks/deep/_shared").stat()
    shared.write_text("tag: new")
    os.utime(shared, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert index() == (["new", "one"], True)
    (tmp_path / "tasks/b.yaml").write_text("task: two")
    assert index() == (["new", "one", "two"], True)
    (tmp_path / "tasks/deep/a.yaml").unlink()
    assert index() == (["two"], True)


def test_a_users_own_folder_is_always_read_and_a_damaged_index_is_made_again(index, tmp_path):
    (own := tmp_path / "own").mkdir()
    index(own)
    (own / "mine.yaml").write_text("task: one\nnum_fewshot: 3")
    assert index(own) == (["old", "one"], False)
    (kept,) = (tmp_path / "lm-eval-mless").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    assert index(own)[1]


def test_a_gate_compiles_each_template_once_and_sees_a_changed_one(models, tmp_path, in_a_folder_of_its_own):
    write_sums(size=40, doc_to_text="{{question}} Old.")
    models.plain(adder(60))
    write_sums(size=40, doc_to_text=(template := f"{{{{question}}}} {tmp_path}"))
    with mock.patch.object(lm_eval.utils.env, "compile", wraps=lm_eval.utils.env.compile) as compiled:
        models.gate(adder(60))
    assert [call.args[0] for call in compiled.call_args_list].count(template) == 1
    assert len(set(models.asked)) > 30 and all(prompt.endswith(str(tmp_path)) for prompt in models.asked)
