"""Run the examples in the manual. As a script, it renews their printed results and pictures."""

import io
import re
import runpy
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Python code, which may be followed by what it prints and by what it draws.
EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```"
    r"(?:\n\n```text\n(?P<printed>.*?)```)?"
    r"(?:\n\n!\[[^]]*\]\((?P<picture>[^)]+)\))?",
    re.DOTALL,
)


def with_results(page, *, saves_pictures=False):
    """Run a page's examples in order, and return its text with what they print now."""
    from matplotlib import pyplot

    names = {}

    def run(example):
        # A file of its own, since kernels are compiled from their source.
        (script := Path(f"example{example.start()}.py").resolve()).write_text(example["code"])
        with redirect_stdout(io.StringIO()) as printed:
            names.update(runpy.run_path(str(script), names, "__main__"))
        if example["picture"] and saves_pictures:
            pyplot.savefig(page.parent / example["picture"], dpi=90)
        pyplot.close("all")
        if example["printed"] is None:
            return example[0]
        start, stop = (place - example.start() for place in example.span("printed"))
        lines = [line.rstrip() + "\n" for line in printed.getvalue().splitlines()]
        return example[0][:start] + "".join(lines) + example[0][stop:]

    pyplot.switch_backend("agg")
    style = pyplot.rc_context({"figure.figsize": (7, 3)})
    with TemporaryDirectory() as folder, chdir(folder), style:
        return EXAMPLE.sub(run, page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        if re.search(r"```\n\n(```text|!\[)", page.read_text()):
            page.write_text(with_results(page, saves_pictures=True))
