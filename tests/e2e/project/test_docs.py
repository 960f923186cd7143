"""The READMEs and docs/, against the installed product.

Each sh, python, c and sql block is run, unless `<!-- not run: REASON -->` stands on the line before
it. The verbs, options, routes, parameters and settings of all code are checked, run or not.
"""

import functools
import json
import re
import subprocess
import urllib.parse
from collections import Counter

import pytest

from examples import Reader, make_samples
from harness import ROOT
from manual import CHINESE_README, DOCS, README, Block

PAGES = [README, CHINESE_README, *DOCS.values()]
BLOCKS = [block for page in (README, *DOCS.values()) for block in page.blocks]
PROGRAMS = ("sh", "python", "c", "sql")
DATA = ("ini", "json", "yaml", "text")
# Once its daemon runs, each step of the tutorial needs those before it.
TUTORIAL = [b for b in DOCS["tutorial.md"].blocks if not b.excuse and "npuprofd" not in b.text]

COMMAND = r"(?:^|[|;&(]|\$\(|sudo|--) *npuprof(d?) +([^\n|;&#]*)"
URL = r":9910(/[^\s'\"]*)"
ROUTE = r'(GET|POST|DELETE) (/[^\s"]*)'


@pytest.fixture(scope="module")
def samples(prefix, example_engine, tmp_path_factory):
    return make_samples(prefix, example_engine, tmp_path_factory.mktemp("samples"))


@pytest.fixture
def reader(samples, start_daemon, tmp_path):
    return Reader(samples, start_daemon(launch=False), tmp_path)


class Interface:
    """What the product says that it has. Each method yields the names that it has not."""

    def __init__(self, prefix):
        self.prefix = prefix
        self.api = json.loads((ROOT / "proto/openapi.json").read_text())
        self.help = functools.cache(self.read_help)

    def read_help(self, program, *verb):
        words = [self.prefix / "bin" / program, *verb, "--help"]
        return subprocess.run(words, capture_output=True, text=True).stdout

    def check_command(self, program, line):
        words = re.sub(r"'[^']*'|\"[^\"]*\"", "TEXT", line).split(" -- ")[0].split()
        verb = words[:1] if program == "npuprof" and words and words[0][0].islower() else []
        if verb and not re.search(rf"^  {re.escape(verb[0])} ", self.help(program), re.MULTILINE):
            yield f"{program} {verb[0]}"
            return
        known = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", self.help(program, *verb))
        for option in re.findall(r"(?<![^\s[])--?[a-z][\w-]*", " ".join(words)):
            if option.replace("_", "-") not in (*known, "--help"):
                yield " ".join([program, *verb, option])

    def check_route(self, method, target):
        url = urllib.parse.urlsplit(target)
        path = re.sub(r"^/sessions/[^/]+", "/sessions/{id}", url.path)
        operation = self.api["paths"].get(path, {}).get(method.lower())
        if not operation:
            yield f"{method} {url.path}"
            return
        shared = self.api["components"]["parameters"]
        parameters = operation.get("parameters", [])
        known = [shared[p["$ref"].split("/")[-1]] if "$ref" in p else p for p in parameters]
        for name in urllib.parse.parse_qs(url.query, keep_blank_values=True):
            if name not in (parameter["name"] for parameter in known):
                yield f"{method} {url.path}?{name}"

    def check(self, code):
        code = code.replace("\\\n", " ")
        for suffix, line in re.findall(COMMAND, code, re.MULTILINE):
            yield from self.check_command(f"npuprof{suffix}", line)
        for method, target in re.findall(ROUTE, code):
            yield from self.check_route(method, target)
        for line in re.findall(r"\bcurl .*", code):
            method = re.search(r"-X (\w+)", line)
            default = "POST" if " -d " in line else "GET"
            for target in re.findall(URL, line):
                yield from self.check_route(method[1] if method else default, target)
        globbed = re.sub(r"\{[\w,]+\}", "*", code)
        for path in re.findall(
            r"(?<![\w/.-])(?:agent|daemon|etc|scripts|tests)/[\w/.*-]+", globbed
        ):
            if not any(ROOT.glob(path)) and not any(self.prefix.glob(path)):
                yield path


@pytest.fixture(scope="module")
def interface(prefix):
    return Interface(prefix)


@pytest.mark.parametrize(
    "block",
    [b for b in BLOCKS if b.language in PROGRAMS and not b.excuse and b not in TUTORIAL],
    ids=str,
)
def test_an_example_runs(reader, block):
    reader.run(block)


def test_the_tutorial_finds_its_cause_and_fixes_it(reader):
    def text_of(language):
        return "".join(block.text for block in TUTORIAL if block.language == language)

    def labels(output):
        return set(re.findall(r"^ {0,2}([A-Za-z]\S*)", output, re.MULTILINE))

    reader.daemon.config.write_text("")  # the flight recorder would start the engine's load at once
    reader.run_sh(text_of("sh"))

    assert labels(text_of("text")) <= labels((reader.home / "output").read_text())
    before = reader.daemon.get("/sessions/before/findings")  # a busy machine adds larger ones
    after = reader.daemon.get("/sessions/after/summary")
    assert "kv_preemption" in [finding["rule"] for finding in before["findings"]]
    assert after["requests"]["finished"] == 60 and after["preemptions"]["count"] == 0


def test_every_block_is_a_program_or_data():
    others = [block for block in BLOCKS if block.language not in PROGRAMS + DATA]

    assert [str(block) for block in others if "│" not in block.text] == []  # or a diagram


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_a_page_names_only_what_exists(interface, page):
    code = [*page.code_spans, *(block.text for block in page.blocks)]

    assert [name for text in code for name in interface.check(text)] == []


def test_data_is_well_formed_and_settings_exist():
    settings = re.findall(r"^#(\w+) =", (ROOT / "etc/npuprofd.conf").read_text(), re.MULTILINE)
    for block in BLOCKS:
        if block.language == "json":
            json.loads(block.text)
        if block.language == "ini":
            assert set(re.findall(r"^(\w+) =", block.text, re.MULTILINE)) <= set(settings), block


@pytest.mark.parametrize(
    ("code", "wrong"),
    [
        ("npuprof strat", "npuprof strat"),
        ("sudo npuprof run --nmae x -- ls --all", "npuprof run --nmae"),
        ("npuprof export -i x \\\n  -z", "npuprof export -z"),
        ("npuprofd --dmci sim &", "npuprofd --dmci"),
        ("curl node-1:9910/start_profile", "GET /start_profile"),
        ("curl -O 'localhost:9910/sessions/latest/trace.json'", "GET /sessions/latest/trace.json"),
        ("POST /snapshot?name=x&after=3s", "POST /snapshot?after"),
        ("scripts/absent --write", "scripts/absent"),
    ],
)
def test_a_wrong_name_is_noticed(interface, code, wrong):
    assert list(interface.check(code)) == [wrong]


@pytest.mark.parametrize(
    ("language", "text", "message"),
    [
        ("sh", "npuprof show absent | cat\nnpuprof status", "absent"),
        ("sh", "curl -X POST localhost:9910/mark?name=x", "not_recording"),
        ("sh", "curl http://node.invalid/", "not the test's"),
        ("sh", "npuprof stop --nodes node.invalid", "not the test's"),
        ("sh", "sudo --version", "not found"),
        ("python", "import npuprof", "it recorded"),
    ],
)
def test_a_broken_example_is_noticed(reader, language, text, message):
    with pytest.raises(AssertionError, match=message):
        reader.run(Block("", language, text, ""))


def test_every_link_leads_somewhere():
    pages = {page.path: page for page in PAGES}

    def is_broken(page, link):
        path, _, anchor = urllib.parse.unquote(link).partition("#")
        target = (page.path.parent / path).resolve() if path else page.path
        return not target.exists() or (anchor and anchor not in pages[target].anchors)

    local = [(page, link) for page in PAGES for link in page.links if "://" not in link]
    assert [f"{page}: {link}" for page, link in local if is_broken(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{name}" for name in DOCS} <= set(README.links)


def test_the_two_readmes_have_the_same_commands_links_and_figures():
    def facts(page, other):
        prose = " ".join(token.content for token in page.inline("text"))
        blocks = [(b.language, b.excuse, re.sub(r" +# .*", "", b.text)) for b in page.blocks]
        return {
            "blocks": blocks,
            "code": Counter(page.code_spans),
            "links": Counter(link for link in page.links if link != str(other) and link[0] != "#"),
            "figures": Counter(re.findall(r"\d+(?:[.,]\d+)*(?: ?(?:[nµm]s\b|[KMG]iB|%))?", prose)),
        }

    assert str(CHINESE_README) in README.links and str(README) in CHINESE_README.links
    assert facts(CHINESE_README, README) == facts(README, CHINESE_README)
