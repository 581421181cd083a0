import re
from pathlib import Path

import jax
import pytest

import jaxglm

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@pytest.mark.parametrize("page", sorted(page for page, blocks in PAGES.items() if blocks))
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache = jax.config.jax_compilation_cache_dir
    try:
        exec(compile("\n".join(PAGES[page]), page, "exec"), {"__name__": "page"})
    finally:
        jax.config.update("jax_compilation_cache_dir", cache)


def test_the_reference_has_every_public_name():
    documented = re.findall(r"^::: jaxglm\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert sorted(documented) == sorted(jaxglm.__all__)
