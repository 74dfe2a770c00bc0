"""What the manual points to exists: pages, headings, commands, options, functions and source files."""

import inspect
import re
import tomllib
from urllib.parse import urlsplit

import pytest
from manual import PAGES, ROOT, shell_lines, skyspot_arguments, table_rows, text_of, tokens_of
from typer.main import get_command

import skyspot
from skyspot.cli.app import app
from skyspot.formats import classes, csv_labels, text, voc
from skyspot.imagery import bands, scene, sources, view

PROGRAM = get_command(app)
PROJECT = tomllib.loads(text_of("pyproject.toml"))
SOURCE = ROOT / "src" / "skyspot"
OF_RAY_AND_TORCHRUN = {"--disable-usage-stats", "--num-cpus", "--num-gpus", "--shutdown-timeout"}


def spans(page):
    return [token.content for token in tokens_of(page, "code_inline")]


def links(page):
    written = [token.attrs["href"] for token in tokens_of(page, "link_open")]
    pictures = [token.attrs["src"] for token in tokens_of(page, "image")]
    return written + pictures + re.findall(r'<img src="(.*?)"', text_of(page))


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", text_of(path)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def options_in(code):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", code))


def options_of(command):
    return {"--help"} | {name for option in command.params for name in option.opts + option.secondary_opts}


def options_of_script(path):
    """Read from its source, since a benchmark builds its parser only when it runs."""
    declared = set(re.findall(r'"(--[\w-]+)"', path.read_text(encoding="utf-8")))
    return {"--help"} | declared | {name.replace("--", "--no-") for name in declared}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = (ROOT / page).parent / link.path if link.path else ROOT / page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_readme_links_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}


@pytest.mark.parametrize(
    "arguments", [arguments for page in PAGES for arguments in skyspot_arguments(page)], ids=" ".join
)
def test_a_command_parses(arguments):
    name, *rest = arguments
    if name in PROGRAM.commands:
        PROGRAM.commands[name].make_context(name, rest)
    else:  # parsing the completion options would carry them out
        assert set(arguments) <= options_of(PROGRAM)


@pytest.mark.parametrize("page", PAGES)
def test_options_in_the_text_exist(page):
    of_commands = (options_of(command) for command in PROGRAM.commands.values())
    of_any = OF_RAY_AND_TORCHRUN.union(*of_commands, *map(options_of_script, ROOT.glob("benchmarks/*.py")))
    for span in spans(page):
        first = span.removeprefix("skyspot ").partition(" ")[0]
        if first in PROGRAM.commands:
            assert options_in(span) <= options_of(PROGRAM.commands[first]), span
        elif first.startswith("--"):
            assert options_in(span) <= of_any, span


@pytest.mark.parametrize("page", PAGES)
def test_benchmarks_make_targets_and_extras_exist(page):
    for code in [*spans(page), *map(" ".join, shell_lines(page))]:
        if script := re.search(r"benchmarks/[\w/]+\.py", code):
            assert options_in(code[script.end() :]) <= options_of_script(ROOT / script[0]), code
        if target := re.match(r"make (\w+)", code):
            assert f"\n{target[1]}:" in text_of("Makefile"), code
        if extra := re.match(r"pip install .*\[(\w+)]", code):
            assert extra[1] in PROJECT["project"]["optional-dependencies"], code


def test_the_python_page_gives_every_function_with_its_arguments():
    listed = set()
    for call, *_ in table_rows("docs/python.md", "Functions"):
        owner, name, arguments = re.fullmatch(r"`(detector\.)?(\w+)\((.*)\)`", call).groups()
        parameters = inspect.signature(getattr(skyspot.Detector if owner else skyspot, name)).parameters
        written = ["self"] * bool(owner) + arguments.replace("*", "").split(", ")
        assert list(parameters)[: len(written)] == written
        listed.add(name)
    assert {name for name in skyspot.__all__ if name.islower()} <= listed


def test_the_limits_are_those_of_the_code():
    assert {what: most for what, most, _ in table_rows("docs/limits.md", "Sizes")} == {
        "Bands read": f"{bands.MAX_BANDS}",
        "Pixels in a file that is decoded whole": f"{scene.MAX_WHOLE_PIXELS:,}",
        "Enlarging a coarse scene": f"{view.MAX_ENLARGING:g} times",
        "A list of sources": f"{sources.MAX_LIST_BYTES / 2**20:g} MiB",
        "One label file": f"{text.MAX_FILE_BYTES / 2**30:g} GiB",
        "Classes": f"{classes.MAX_CLASSES:,}",
        "Lines above a CSV header": f"{csv_labels.MAX_TITLE_LINES - 1}",
        "XML nesting": f"{voc.MAX_DEPTH} levels",
    }


def test_the_architecture_page_lists_the_packages_in_the_order_of_their_imports():
    rows = table_rows("docs/architecture.md", "Architecture")
    listed = [name for names, _ in rows for name in re.findall(r"\w+", names)]
    layers = PROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
    assert listed == [name for layer in reversed(layers) for name in layer.split(" | ")]
    assert set(listed) == {path.stem for path in SOURCE.glob("[a-z]*") if path.is_dir() or path.suffix == ".py"}


def test_the_architecture_page_names_real_files():
    paths = [span for span in spans("docs/architecture.md") if re.fullmatch(r"[\w/]+(/|\.py)", span)]
    assert [path for path in paths if not (SOURCE / path).exists() and not (ROOT / path).exists()] == []
