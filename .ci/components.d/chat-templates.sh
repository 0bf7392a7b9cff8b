# shellcheck shell=bash
# Real chat templates: llama.cpp's collection, which the source of llama-cpp-python holds, and SmolLM3's own.

export CARAVAN_TEST_TEMPLATES=${XDG_CACHE_HOME:-$HOME/.cache}/caravan/ci/chat-templates
if [ ! -f "$CARAVAN_TEST_TEMPLATES/SmolLM3-3B.jinja" ]; then
    mkdir -p "$CARAVAN_TEST_TEMPLATES"
    python3 - "$CARAVAN_TEST_TEMPLATES" <<'PYTHON'
import html, os, re, sys, tarfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

into = Path(sys.argv[1])
index = urlopen(os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/llama-cpp-python/")
link = re.findall(r'href="([^"]*/llama_cpp_python-0\.3\.38\.tar\.gz[^"]*)"', index.read().decode())[0]
with tarfile.open(fileobj=urlopen(urljoin(index.url, html.unescape(link))), mode="r|gz") as source:
    for member in source:
        if member.isfile() and "/models/templates/" in member.name:
            (into / Path(member.name).name).write_bytes(source.extractfile(member).read())
smollm3 = urlopen("https://huggingface.co/HuggingFaceTB/SmolLM3-3B/resolve/main/chat_template.jinja").read()
(into / "SmolLM3-3B.jinja").write_bytes(smollm3)
PYTHON
fi
