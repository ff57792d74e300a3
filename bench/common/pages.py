"""Runs the code of a page of the manual, so that what is timed is what is printed there."""

import re
import tempfile
from pathlib import Path
from typing import Any


def run(page: str) -> dict[str, Any]:
    """Run the code blocks of this file in docs/, and return the names that they define."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    script = Path(tempfile.mkdtemp(), "tutorial.py")
    script.write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)), encoding="utf-8")
    scope = {"__name__": "__main__"}
    exec(compile(script.read_text(encoding="utf-8"), script, "exec"), scope)
    return scope
