import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("page", "printed"), [("README.md", r"\(2048, 6144\)\n\w+ on "), ("docs/usage.md", "Config")])
def test_the_example_runs(page, printed, capsys):
    text = (Path(__file__).parents[2] / page).read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)), {})
    assert re.search(printed, capsys.readouterr().out)
