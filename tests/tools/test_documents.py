import base64
import io
import json

import pytest
from PIL import Image

from support.pdfs import pdf_of
from wave_code.store.conversation import text_tokens


def page(number):
    return f"This is page number {number} of the report. " * 20


async def test_a_pdf_is_read_by_pages(box, project):
    (project / "a.pdf").write_bytes(pdf_of(page(1), page(2), "", page(4)))
    output = await box("Read", file_path="a.pdf", pages="2-3, 4")
    assert output.text.startswith("[Page 2 of 4]\nThis is page number 2")
    assert "[Page 3 of 4, also as image 1]\n\n[Page 4 of 4]" in output.text
    [image] = output.images
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).height == 1400
    assert len((await box("Read", file_path="a.pdf", page=1)).images) == 1
    assert "pages 1 to 4, and no 9" in await box.error("Read", file_path="a.pdf", pages="9")


async def test_a_long_pdf_says_how_to_continue(box, project):
    (project / "a.pdf").write_bytes(pdf_of(*map(page, range(1, 21))))
    box.result_tokens = 1000
    text = await box.text("Read", file_path="a.pdf")
    assert text_tokens(text) <= 1000
    assert text.endswith("[Continue with pages 5-20.]")


def plot():
    file = io.BytesIO()
    Image.effect_noise((100, 100), 50).save(file, "PNG")
    return base64.encodebytes(file.getvalue()).decode()


def code(source, *outputs):
    cell = {"cell_type": "code", "execution_count": 1, "metadata": {}}
    return cell | {"outputs": list(outputs), "source": source.splitlines(keepends=True)}


@pytest.fixture
def notebook(project):
    cells = [
        {"cell_type": "markdown", "metadata": {}, "source": "# 销售"},
        code(
            'name = "sales"\nplot(name)',
            {"output_type": "stream", "name": "stdout", "text": ["10%\r100%\n", "done\n"]},
            {
                "output_type": "display_data",
                "data": {"image/png": plot(), "text/plain": ["<Figure>"]},
            },
        ),
        code(
            "name / 0",
            {"output_type": "error", "ename": "E", "traceback": ["\x1b[31mTypeError\x1b[0m"]},
        ),
    ]
    content = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    (project / "n.ipynb").write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")
    return project / "n.ipynb"


async def test_a_notebook_is_shown_as_cells_with_plots_as_images(box, notebook):
    output = await box("Read", file_path="n.ipynb")
    assert output.text == (
        '[Cell 1, markdown]\n# 销售\n[Cell 2, code]\nname = "sales"\nplot(name)\n'
        "[Output]\n100%\ndone\n[Image 1]\n[Cell 3, code]\nname / 0\n[Output]\nTypeError"
    )
    assert [image.media_type for image in output.images] == ["image/png"]
    box.result_tokens = 1000
    text = await box.text("Read", file_path="n.ipynb")
    assert text.endswith("# 销售\n[The notebook has 3 cells. Continue with offset 2.]")


@pytest.mark.parametrize(
    "layout", [{"indent": 1, "ensure_ascii": False}, {"indent": "\t"}, {"separators": (",", ":")}]
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_editing_a_cell_changes_nothing_else(box, notebook, layout, ending):
    def saved(content):
        return (json.dumps(content, **layout) + "\n").replace("\n", ending).encode()

    content = json.loads(notebook.read_text())
    notebook.write_bytes(saved(content))
    await box("Edit", file_path="n.ipynb", old_string='"sales"\nplot', new_string='"a\\b"\n\nshow')
    content["cells"][1]["source"] = ['name = "a\\b"\n', "\n", "show(name)"]
    assert notebook.read_bytes() == saved(content)


async def test_a_change_that_is_unclear_or_would_break_a_notebook_is_refused(box, notebook):
    before = notebook.read_bytes()
    await box("Read", file_path="n.ipynb")
    for old, reason in {
        "name": "in cells 2, 3",
        '"cells": [': "no longer be",
        "zzz": "any one cell",
    }.items():
        assert reason in await box.error("Edit", file_path="n.ipynb", old_string=old, new_string="")
    assert "no longer be" in await box.error("Write", file_path="n.ipynb", content="[Cell 1, code]")
    assert "no cell 4" in await box.error(
        "NotebookEdit", file_path="n.ipynb", cell=4, new_source=""
    )
    assert "give new_source" in await box.error("NotebookEdit", file_path="n.ipynb", cell=1)
    assert notebook.read_bytes() == before


async def test_cells_are_replaced_inserted_and_deleted(box, notebook):
    await box("Read", file_path="n.ipynb", limit=1)
    error = await box.error("NotebookEdit", file_path="n.ipynb", cell=2, edit_mode="delete")
    assert "Read cell 2" in error
    await box("Read", file_path="n.ipynb", offset=2)
    for change in (
        {"cell": 3, "new_source": "Notes", "cell_type": "markdown"},
        {"cell": 2, "edit_mode": "delete"},
        {"cell": 0, "edit_mode": "insert", "new_source": "a\nb"},
    ):
        await box("NotebookEdit", notebook_path="n.ipynb", **change)
    first, second, third = json.loads(notebook.read_text())["cells"]
    assert first.pop("id")
    assert first == code("a\nb") | {"execution_count": None}
    assert second["source"] == "# 销售"
    assert third == {"cell_type": "markdown", "metadata": {}, "source": ["Notes"]}


@pytest.mark.parametrize("first", [{"edit_mode": "delete"}, {"edit_mode": "insert"}])
@pytest.mark.parametrize("mode", ["replace", "insert", "delete"])
async def test_a_cell_s_old_number_does_not_reach_another_cell(box, notebook, first, mode):
    change = {"file_path": "n.ipynb", "new_source": "new"}
    await box("Read", file_path="n.ipynb")
    await box("NotebookEdit", **change, **first, cell=int(first["edit_mode"] == "delete"))
    before = notebook.read_bytes()
    assert "Read cell 2" in await box.error("NotebookEdit", **change, cell=2, edit_mode=mode)
    assert notebook.read_bytes() == before
    await box("Read", file_path="n.ipynb", offset=2, limit=1)
    await box("NotebookEdit", **change, cell=2, edit_mode=mode)


async def test_cells_are_inserted_one_after_another_without_a_new_read(box, notebook):
    await box("Read", file_path="n.ipynb")
    for cell in (1, 2, 3):
        await box(
            "NotebookEdit", file_path="n.ipynb", cell=cell, edit_mode="insert", new_source=str(cell)
        )
    cells = json.loads(notebook.read_text())["cells"]
    assert [cell["source"] for cell in cells[1:4]] == [["1"], ["2"], ["3"]]


async def test_a_notebook_with_a_merge_conflict_is_plain_text(box, notebook):
    notebook.write_text("<<<<<<< HEAD\n" + notebook.read_text())
    assert (await box.text("Read", file_path="n.ipynb")).startswith("1\t<<<<<<< HEAD")
    await box("Edit", file_path="n.ipynb", old_string="<<<<<<< HEAD\n", new_string="")
    assert (await box.text("Read", file_path="n.ipynb")).startswith("[Cell 1")
