import nbformat
from nbclient import NotebookClient

from gp_progress import progress_bar

LOOP = """
import time
from gp_progress import progress_bar
for step in progress_bar(range(8), description="work"):
    time.sleep(0.25)
print("done")
"""


def test_a_notebooks_bar_is_drawn_and_leaves_no_text_behind(monkeypatch):
    drawn = []
    client = NotebookClient(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(LOOP)]))
    process = client.process_message

    def watch(message, *arguments):
        drawn.append(message["content"].get("data", {}).get("text/plain", ""))
        return process(message, *arguments)

    monkeypatch.setattr(client, "process_message", watch)
    outputs = client.execute().cells[0].outputs
    assert any(text.startswith("work:") for text in drawn)
    assert "".join(o.get("text") or o.data["text/plain"] for o in outputs) == "done\n"


def test_no_bar_is_written_to_a_log():
    assert progress_bar(range(3), description="work").disable
