"""Writes the tables and the charts in docs/ from the comparison's data files."""

from pathlib import Path

from .figures import FOLDER, read
from .tables import as_chart, as_markdown, chart_title

DOCS = Path(__file__).parent.parent / "docs"


def documents() -> dict[Path, str]:
    """What the files in docs/ must hold. Each method's part of the page is between two comments."""
    page, files = DOCS / "performance.md", {}
    text = page.read_text()
    for results in map(read, sorted(FOLDER.glob("*.json"))):
        chart = DOCS / f"{results.method}.svg"
        files[chart] = as_chart(results)
        opening, closing = f"<!-- {results.method} -->", f"<!-- end of {results.method} -->"
        before, after = text.partition(opening)[0], text.partition(closing)[2]
        part = f"![{chart_title(results)}]({chart.name})\n\n{as_markdown(results)}"
        text = f"{before}{opening}\n{part}\n{closing}{after}"
    return files | {page: text}


if __name__ == "__main__":
    for path, content in documents().items():
        path.write_text(content)
